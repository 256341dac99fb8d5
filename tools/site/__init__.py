"""`make docs`: the manual as a site."""
