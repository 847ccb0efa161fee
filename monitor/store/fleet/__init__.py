"""What several collectors on one database need."""
