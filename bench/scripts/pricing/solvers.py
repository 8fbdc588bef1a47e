from .trees import american_put


def implied_volatility(quote, spot, strike, years, rate, steps, tolerance=1e-8):
    low, high = 0.05, 1.0
    while high - low > tolerance:
        middle = (low + high) / 2
        if american_put(spot, strike, years, rate, middle, steps) > quote:
            high = middle
        else:
            low = middle
    return (low + high) / 2
