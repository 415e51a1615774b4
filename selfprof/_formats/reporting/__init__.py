"""The arithmetic and wording that the text, SVG, HTML and diff reports share."""
