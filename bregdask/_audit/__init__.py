"""Checks of the data itself: copies, doubtful labels, uneven units and the shapes of classes."""
