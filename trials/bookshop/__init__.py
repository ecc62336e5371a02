"""A small Django site, whose pages are cached both by django-cacheops and under cachecanal."""
