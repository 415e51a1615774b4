"""A Django application with sessions, an ORM, forms and templates: nearly every stack is new."""

from wsgiref.util import setup_testing_defaults

import django
from django import forms, template
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.http import HttpResponse, JsonResponse
from django.urls import path
from trial import PATHS

settings.configure(
    SECRET_KEY="benchmark",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.locale.LocaleMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.middleware.gzip.GZipMiddleware",
    ],
)
django.setup()

PAGE = template.Engine().from_string(
    "<h1>{{ title|title }}</h1>{% for product in products %}"
    "<p>{{ product.name|truncatewords:3 }} by {{ product.maker.name|upper }}: "
    "{{ product.price|floatformat:2 }}, since {{ product.added|date }}"
    "{% if forloop.counter|divisibleby:4 %}{{ probe }}{% endif %}</p>{% endfor %}{{ form.as_p }}"
)
hooks = {"probe": str}


class Maker(models.Model):
    name = models.CharField(max_length=50)

    class Meta:
        app_label = "shop"


class Product(models.Model):
    name = models.CharField(max_length=50)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    added = models.DateTimeField(auto_now_add=True)
    maker = models.ForeignKey(Maker, models.CASCADE)

    class Meta:
        app_label = "shop"


class Search(forms.Form):
    name = forms.CharField()
    most = forms.DecimalField(min_value=0)


def page(**context):
    return HttpResponse(PAGE.render(template.Context({**context, **hooks})))


def products(request, maker):
    request.session["maker"] = maker
    return page(title="our products", products=Product.objects.filter(maker=maker)[:12])


def search(request):
    form = Search(request.GET)
    form.is_valid()
    name, most = form.cleaned_data["name"], form.cleaned_data["most"]
    found = Product.objects.filter(name__icontains=name, price__lte=most)
    return JsonResponse({"found": list(found.values()), **found.aggregate(models.Avg("price"))})


def order(request):
    return page(title="order", products=Product.objects.select_related()[:8], form=Search())


urlpatterns = [path("products/<int:maker>", products), path("search", search), path("order", order)]

with connection.schema_editor() as editor:
    editor.create_model(Maker)
    editor.create_model(Product)
_makers = [Maker.objects.create(name=f"maker {it}") for it in range(4)]
Product.objects.bulk_create(
    Product(name=f"product {it}", price=it / 2, maker=_makers[it % 4]) for it in range(200)
)
application = get_wsgi_application()


def serve_each_page():
    """Without a server."""
    for address in PATHS:
        page, _, query = address.partition("?")
        environ = {"PATH_INFO": page, "QUERY_STRING": query}
        setup_testing_defaults(environ)
        application(environ, lambda *_: None).close()
