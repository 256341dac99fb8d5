"""`init`: a new project, from the templates in `project`."""
