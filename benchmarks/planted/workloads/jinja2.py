"""Compiles and renders a template."""

from jinja2 import Environment

ENVIRONMENT = Environment(autoescape=True)
TEMPLATE = """
{% macro cell(value, width=8) %}<td>{{ value | string | center(width) }}</td>{% endmacro %}
{% for row in rows if row.size > 1 %}
<tr class="{{ loop.cycle('odd', 'even') }}">{{ cell(row.name | title) }}{{ cell(row.size * 2 + 1) }}
{% if row.size is even %}{{ row.tags | sort | join(', ') }}{% else %}none{% endif %}</tr>
{% endfor %}
"""
ROWS = [{"name": f"row <{k}>", "size": k, "tags": ["b", "a"]} for k in range(60)]


def run() -> object:
    return ENVIRONMENT.from_string(TEMPLATE * 2).render(rows=ROWS)
