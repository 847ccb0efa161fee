"""Whatever a client sends, the answer is a 4xx with a `detail`, never a 500."""

HUGE = "9" * 30
JSON = {"content-type": "application/json"}
UNTIL = b'"until": "2999-01-01T00:00:00Z"'


def is_refusal(answer):
    return 400 <= answer.status_code < 500 and bool(answer.json()["detail"])


def test_numbers_out_of_range_and_nuls_are_refused(api, run):
    places = [
        "runs/{}",
        "runs/{}/events",
        "runs/{}/logs",
        "runs?after={}",
        "runs?limit={}",
        "runs?state={}",
        "runs/1/events?after={}",
        "runs/1/events?kind={}",
        "runs/1/metrics/{}",
        "runs/1/metrics/loss?from_step={}",
        "runs/1/metrics/loss?to_step={}",
        "runs/1/metrics/loss?max_points={}",
        "alerts/{}",
        "alerts?run_id={}",
        "alerts?after={}",
        "sparklines?run_id={}",
    ]
    for value in (HUGE, f"-{HUGE}", str(2**63), "9" * 5000, "%00", "1%00", "%ff", "nan", "1e9"):
        for place in places:
            assert is_refusal(api.get("/api/v1/" + place.format(value))), (place, value)
        assert is_refusal(api.post(f"/api/v1/alerts/{value}/ack"))
        assert is_refusal(api.delete(f"/api/v1/silences/{value}"))
        assert is_refusal(api.get("/api/v1/stream", headers={"last-event-id": value}))


def test_a_page_has_a_largest_size(api):
    statuses = [api.get(f"/api/v1/runs?limit={limit}").status_code for limit in (0, 1, 1000, 1001)]

    assert statuses == [422, 200, 200, 422]


def test_malformed_bodies_are_refused(api):
    bodies = [
        b"",
        b"{",
        b"\xff\xfe\x00",
        b"[" * 30_000,
        b'{"until": NaN}',
        b'{"until": 1e999}',
        b'{"until": %s}' % (b"9" * 5000),
        b'{"until": "0001-01-01T00:00:00+23:59"}',
        b'{"until": "9999-12-31T23:59:59-23:59"}',
        b'{%s, "run": "\\ud800"}' % UNTIL,
        b'{%s, "\\ud800": 1}' % UNTIL,
    ]
    for body in bodies:
        assert is_refusal(api.post("/api/v1/silences", content=body, headers=JSON)), body[:50]


def test_a_large_body_is_refused_whether_or_not_its_length_is_declared(api):
    body = b"{%s%s}" % (UNTIL, b" " * 70_000)

    for content in (body, iter([body])):
        answer = api.post("/api/v1/silences", content=content, headers=JSON)
        assert answer.status_code == 413
        assert is_refusal(answer)
