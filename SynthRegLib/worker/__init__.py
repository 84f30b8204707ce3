"""The long-lived process that runs the Slicer module's computations, and the messages that the two exchange."""
