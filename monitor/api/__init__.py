"""The REST API, the event stream, Prometheus metrics and the dashboard."""
