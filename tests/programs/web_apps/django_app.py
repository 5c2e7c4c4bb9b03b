"""A Django app in one file, which shows what Postgres says about an order."""

import time

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpResponse
from django.urls import path

DATABASE = {"ENGINE": "django.db.backends.postgresql", "HOST": "db", "NAME": "postgres", "USER": "shop"}
settings.configure(ROOT_URLCONF=__name__, SECRET_KEY="test", ALLOWED_HOSTS=["*"], DATABASES={"default": DATABASE})


def order(request, number):
    with connection.cursor() as cursor:
        cursor.execute("SELECT %s * 6", [number])
        total = cursor.fetchone()[0]
    return HttpResponse(f"<h1>Order {number} costs {total} in {request.GET.get('currency')}</h1>")


urlpatterns = [path("orders/<int:number>/", order), path("", lambda _: HttpResponse("the shop"))]
application = get_wsgi_application()
# Like many apps, this one fails at its start if its database is not there, and takes some seconds to load.
connection.ensure_connection()
connection.close()
time.sleep(3)
