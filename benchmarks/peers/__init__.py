"""What Waypost is compared with, one module each."""
