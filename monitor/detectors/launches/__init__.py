"""Deaths, who is to blame for them, and relaunches that go wrong."""
