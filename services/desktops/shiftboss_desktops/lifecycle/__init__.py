"""What the reconciler uses to plan and run the operations on desktops."""
