"""Runs `create` or `run` of the trial, and prints its result as JSON."""

import importlib
import json
import os
import sys

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "bookshop.settings"
django.setup()  # Models can be imported only after this.
json.dump(getattr(importlib.import_module("bookshop.trial"), sys.argv[1])(), sys.stdout)
