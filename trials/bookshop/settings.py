"""The servers' addresses come from MYSQL_ADDR and REDIS_ADDR."""

import os

_HOST, _, _PORT = os.environ["MYSQL_ADDR"].rpartition(":")
_REDIS = "redis://" + os.environ["REDIS_ADDR"]

SECRET_KEY = "unused"
INSTALLED_APPS = ["cacheops", "bookshop"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.mysql",
        "HOST": _HOST,
        "PORT": _PORT,
        "USER": "root",
        "NAME": "bookshop",
    }
}
CACHES = {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": _REDIS + "/0"}}
CACHEOPS_REDIS = _REDIS + "/1"
CACHEOPS = {"bookshop.*": {"ops": "all", "timeout": 3600}}
CACHEOPS_ENABLED = True  # The trial turns it off for the pages that it caches under plain keys.
