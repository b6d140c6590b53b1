"""Invoice totals, in whole cents."""

from rates import TAX_PERCENT


def share(cents, percent):
    return (cents * percent + 50) // 100


def after_discount(cents, percent):
    return cents - share(cents, percent)


def after_tax(cents, region):
    percent = TAX_PERCENT[region]
    return cents + share(cents, percent)


def total(lines, region, discount=0):
    subtotal = sum(price * quantity for price, quantity in lines)
    return after_tax(after_discount(subtotal, discount), region)
