"""Blocking: cutting array work into pieces that stay in cache while they are used again.

panels       a tall matrix product and the work on its rows go a panel of rows at a time
iterations   what a loop reduces from unchanging arrays is computed for many iterations at once
foresight    says which values of a loop can be computed ahead
totals       computes a block's totals, such as those of one bin after another
sieve        first drops the elements that none of those bins would take
products     computes a block's products of a matrix with one vector after another
writing      writes array nodes, and copies of them for some rows or for another iteration
"""
