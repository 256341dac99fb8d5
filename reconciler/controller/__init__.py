"""Controllers and operators as authors build them, and one pass over one owner from start to end."""
