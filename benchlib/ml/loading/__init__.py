"""Opening a loader, running its epochs, and checking what it delivers."""
