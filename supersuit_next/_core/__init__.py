"""What every other layer uses: errors, options, seeds, spaces, the layout of rows, and infos."""
