"""Prices a shopping cart, in plain Python."""

import json

PRICE_LIST = json.dumps({f"item {number}": 100 + number for number in range(50)})


def load_prices() -> dict[str, int]:
    return json.loads(PRICE_LIST)


def total(items: list[str]) -> int:
    cents = 0
    prices = load_prices()
    for item in items:
        cents += prices[item]
    return cents


def receipt(items: list[str]) -> str:
    return "\n".join(f"{number:>3}. {item.title()}" for number, item in enumerate(items, 1))


def checkout(items: list[str]) -> str:
    return f"{receipt(items)}\nTotal: {total(items) / 100:.2f}"
