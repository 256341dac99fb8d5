"""Reading and writing single objects as data: manifests, our marks on them, and their managedFields. Pure."""
