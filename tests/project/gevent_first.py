"""A gunicorn configuration. With --preload, Django's connections work only if gevent patches this early."""

from gevent import monkey

monkey.patch_all()
