"""The long-running process: a collector, a notifier and the API around one database."""
