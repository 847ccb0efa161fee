"""Seeded training runs, healthy and faulty, played to the detectors as the daemon would."""
