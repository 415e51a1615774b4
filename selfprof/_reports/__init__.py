"""What people read: the terminal report, comparisons, flame graphs and the HTML page."""
