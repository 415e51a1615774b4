"""Real Jinja and Django templates, under their own paths and lines."""

import pytest
from support import names, package, run_program

import selfprof

TEMPLATES = {
    "base.html": "<html>\n{% block body %}{% endblock %}\n{% include 'orders/list.html' %}\n",
    "users/list.html": "{% extends 'base.html' %}\n\n{%block body%}\n\n{{ users }}\n{%endblock%}",
    "orders/list.html": "{% for it in 'a' %}\n{{ orders }}\n{% endfor %}",
}

ENGINES = {
    "jinja2": """
import jinja2
environment = jinja2.Environment(loader=jinja2.FileSystemLoader(os.getcwd()))
render = environment.get_template("users/list.html").render
""",
    "django": """
from django.conf import settings
from django.template import Context, Engine
settings.configure(USE_I18N=False)
page = Engine(dirs=[os.getcwd()]).get_template("users/list.html")
vars(page.nodelist[0])  # an instance may keep its attributes in either of two ways
render = lambda values: page.render(Context(values))
""",
}

RENDER = """
class Users:
    def __str__(self):
        return str(burn(0.1))
class Orders:
    def __str__(self):
        return str(burn(0.1))
with selfprof.profile("out.pb.gz", hz=1000):
    render({"users": Users(), "orders": Orders()})
"""

JINJA_ROOT = [("users/list.html.root", 1)]
DJANGO_ROOT = [("users/list.html.render", 1)]
EXPECTED = {
    "jinja2": {
        "Users": [*JINJA_ROOT, ("base.html.root", 2), ("users/list.html.block_body", 5)],
        "Orders": [*JINJA_ROOT, ("base.html.root", 3), ("orders/list.html.root", 2)],
    },
    "django": {
        "Users": [*DJANGO_ROOT, ("base.html.render", 2), ("users/list.html.render", 5)],
        "Orders": [
            *DJANGO_ROOT,
            ("base.html.render", 3),
            ("orders/list.html.render", 1),
            ("orders/list.html.render", 2),
        ],
    },
}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_stack_has_each_template_with_its_path_and_line(tmp_path, engine):
    package(engine)
    for name, text in TEMPLATES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    run_program(tmp_path, ENGINES[engine] + RENDER)
    samples = list(selfprof.load(tmp_path / "out.pb.gz").samples())
    for value, expected in EXPECTED[engine].items():
        stacks = [it.frames for it in samples if f"__main__.{value}.__str__" in names(it)]
        assert stacks
        for stack in stacks:
            frames = [it for it in reversed(stack) if it.filename.endswith(".html")]
            assert [(it.name, it.line) for it in frames] == expected
            assert all(it.filename == f"{tmp_path}/{it.name.rpartition('.')[0]}" for it in frames)
