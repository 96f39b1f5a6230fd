"""Parses and reformats SQL."""

import sqlparse

QUERY = """
select u.id, count(o.id) as orders, case when sum(o.total) > 100 then 'big' else 'small' end as size
from users u left join orders o on o.user_id = u.id where u.name like 'a%' and u.id in (select id from active)
group by u.id order by orders desc limit 10;
"""


def run() -> object:
    return sqlparse.format(QUERY * 2, reindent=True, keyword_case="upper")
