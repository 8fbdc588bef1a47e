"""Random programs on lists, dicts, sets, strings, instances, generators and short vectors.

A template's `<name>` is filled by the rule of that name, and its `<a|b>` by one of those texts.
"""

from __future__ import annotations

import random
import re

from fuzz.programs import Call, Program

PARAMETERS = "a, b, grid, items, o, d, s, q, text, arr, out, n"
_START = """\
    global total
    i, j, x, y, u, p, r, heap = 1, n, 0, 0.5, (1, 2), o, b, []
    groups, counts, w = defaultdict(list), Counter(), np.array([1.0, 0.0, -2.5])
"""
_RESULTS = "    return [i, j, x, y, u, p, r, heap, groups, counts, total, w, o.rng.random()]\n"

#: For each rule: the templates that end the recursion, and the others. Semicolons part them.
_EXPRESSIONS = {
    "int": (
        "i; j; n; i; j; 0; 1; 2; 3; -1; 7; 300; len(<list>); len(<d|s|q|text>)",
        """(<int> <+|-|&|^|+> <int>); (<int> * <3|-5|1000003>); (<int> <%|//> <3|4|-7|(j or 5)>);
        (<int> >> <1|33|n>); <-|~><int>; int(<bool>); abs(<int>); <min|max>(<int>, <int>);
        ord(text[<int> % len(text)]); counts[<key>]; bisect.bisect_<left|right>(<list>, <num>);
        ((<int> * <wide> + <int>) % <modulus>); ((<int> * <int>) % <modulus>);
        ((<int> ^ <wide>) * <wide> & <0xFFFFFFFF|0xFFFFFFFFFFFFFFFF>); (<int> <+|-> <wide>);
        (<wide> <//|%|&> (<int> or 3)); (<int> <//|%|&> <wide>);
        (<int> % 999 << <3|40|62|n>); pow(<int>, <0|5|65537>, <modulus>); <int|round>(<num>);
        divmod(<int>, <5|-3>)[<0|1>]; (<int>).bit_length(); math.floor(<num>);
        <list>.count(<num>); math.gcd(<int>, <int>); math.isqrt(abs(<int>))""",
    ),
    "wide": ("6364136223846793005; 14695981039346656037; 2**62; (-2**63); 2**31; 2**130", ""),
    "modulus": ("1000000007; (2**61 - 1); 2**64; (2**64 - 59); 97; -11; (n + 1)", ""),
    "num": (
        "x; y; x; y; i; 0.5; -1.25; 2; 0.1; total; SCALE; <obj>.<x|y>; u[<0|1>]; <a|b|r>[<0|-1>]",
        """(<num> <+|-> <num>); (<num> <+|-> <num>); (<num> * <0.5|3|-1.5>); (<num> / <2|3.0|y>);
        (<num> <%|//> <2|0.75|-3>); <int>; <item>; <item>; <item>; <obj>.size; <obj>.dot(<obj>);
        (<num> if <bool> else <num>); (<num> <or|and> <num>); <min|max>(<num>, <num>); -<num>;
        <abs|float>(<num>); math.sqrt(abs(<num>)); d.get(<key>, <num>); sum(<iterable>);
        <min|max>(<iterable>, default=<num>); max(<list>, key=<function>); <function>(<num>);
        <pair>[<0|1|i % 2>]; Pair(<num>, <num>).<left|right>; q[<0|-1>]; fold(<list>, <int> % 4);
        descend(<list>, <int> % 4, <num>); next(<generator>, <num>); (<bool> + <num>);
        np.<max|argmin|sum|mean>(<list>); remembered(<int> % 3); Side.<LEFT|RIGHT>.value;
        <vector>[<0|-1|i % 4>]; <vector>.<sum|mean|argmax|argmin|any>(); np.prod(<vector>);
        <small>.<max|argmin|all>(); (<num> in <small>); np.count_nonzero(<small>);
        Point.made; np.<abs|sign|floor>(<num>); np.clip(<num>, <-1|0.5>, 3); <draw>; <draw>""",
    ),
    "draw": (
        "o.rng.random(); o.rng.integers(3)",
        """o.rng.<uniform|normal|integers|binomial>(<num>, <num>); o.rng.poisson(<num>);
        o.rng.choice(<list>); o.rng.choice(<vector>);
        o.rng.choice(<3|a[:3]|w>, p=<[0.25, 0.25, 0.5]|w>)""",
    ),
    "small": (
        "o.long[i % 9 : i % 9 + 3]; o.long; o.m; o.m[<:2|j % 3:|:>, <1:|:i|:>]",
        """(<small> <+|*|/> <num>); (<small> <order> <num>); <vector>; o.long[<int> % 30 : <int>];
        (o.long - o.long[::-1]); (o.m <+|*> <vector>); <small>[<:2|-2:|1:>]; <small>.copy()""",
    ),
    "vector": (
        "w; w; o.v; o.v; o.m[i % 3]; o.m[:, 1]",
        """(<vector> <+|-|*|/> <vector>); (<vector> <+|*|/|%|//> <num>); (<num> <-|*> <vector>);
        <-|abs>(<vector>); (<vector> <order> <num>); (<vector> ** 2); <vector>.copy();
        np.array(<list><|, dtype=float|, int>); np.array([<num>, <num>, <num>]);
        np.<zeros|ones>(3); np.where(<vector> > 0, <vector>, <num>); np.cross(<vector>, <vector>);
        (<vector> if <bool> else <vector>); np.clip(<vector>, <num>, 9); o.rng.normal(size=3);
        (<vector> + <list>); o.v[[<int> % 3, 0, j % 5]];
        np.stack([<vector>, o.v], axis=<0|1>)[1]""",
    ),
    "item": (
        "a[0]; b[-1]; r[i % len(r)]; arr[j % 4]",
        """a[<int> % len(a)]; b[<int> % len(b) - 1]; r[<int> % 3]; grid[<int> % 2][<int> % 3];
        arr[<int> % 4]; d[<0|1|'k'>]; <obj>.<x|y>; <obj>.<x|y>""",
    ),
    "bool": (
        "(i < j); (x > y); (i % 2 == 0); (p is o); (r is a)",
        """(<num> <order> <num>); (<int> <order> <int>); (<num> <order> <num> <order> <num>);
        (<key> <in|not in> <d|s|groups>); (<num> in <list>); (<pair> <order> <pair>); (not <num>);
        (<str> <order> <str>); (<str> in text); (<bool> <and|or> <bool>); (<list> == <list>);
        isinstance(<obj>, <Point|Heavy>); isinstance(<num>, <int|float>); (<obj> is <obj>);
        <any|all>(v > <num> for v in <iterable>); (<num> is None); <str>.<isalpha|isupper>()""",
    ),
    "str": (
        "'a'; 'ab'; text[0]; text",
        "text[<int> % len(text)]; text[<int> % 4 : <3|-1|n|>]; chr(97 + <int> % 3)",
    ),
    "key": (
        "0; 1; 'k'; i % 4; (i % 2, j % 2)",
        "<int> % <4|9>; <int>; <str>; (<key>, <key>); <int> % 4 * 0.5; <bool>; Pair(i % 2, 1)",
    ),
    "pair": ("u; (x, y); (i, 1)", "(<num>, <num>); Pair(<num>, <num>); (<int>, <num>); u[::-1]"),
    "obj": (
        "o; p; p; items[0]",
        """items[<int> % len(items)]; <Point|Heavy|Slim>(<num>, <num>); (<obj> + <obj>);
        (<2|0.5> * <obj>); (<obj> if <bool> else <obj>); <obj>.moved(<num>)""",
    ),
    "list": (
        "a; b; r; grid[0]",
        """grid[<int> % 2]; [<num>, <num>, <num>]; ([<num>] * 3); <a|b|r>[<:|::-1|-3:>];
        [v + <num> for v in <list>]; sorted(<list><|, reverse=True|, key=abs>);
        (<list> if <bool> else <list>); list(map(<function>, <list>))""",
    ),
    "function": (
        "abs; halve; (lambda v: -v)",
        "(lambda v: v + <num>); <obj>.shifted; partial(halve, by=<num>)",
    ),
    "generator": (
        "pieces(a, out); iter(b)",
        """pieces(<iterable>, out); chained(<list>, <iterable>); (v - <num> for v in <iterable>);
        (v for v in <iterable> if <bool>); <map|filter>(<function>, <iterable>);
        reversed(<list>); islice(<iterable>, <2|1, None|0, n, 2>); chain(<list>[:3], <pair>);
        accumulate(<iterable>); <takewhile|dropwhile>(<function>, <iterable>); repeat(<num>, n);
        guarded(<iterable>, out); map(attrgetter('x'), items); map(itemgetter(1), <pairs>)""",
    ),
    "iterable": (
        "a; b; range(n); u",
        """<list>; <list>; <generator>; <generator>; range(<int> % 3, <4|-2>, <1|2|-1>); arr;
        <vector>; list(d.values()); <pair>; tuple(q); text.encode()[:3]""",
    ),
    "pairs": (
        "enumerate(a); zip(a, b)",
        """enumerate(<iterable><|, 1>); zip(<iterable>, <iterable>); pairwise(<iterable>);
        product(<pair>, range(2)); combinations(<list>[:3], 2); [<pair>, <pair>];
        permutations(<list>[:3], 2); zip_longest(<iterable>, <pair>, fillvalue=1);
        zip(*tee(<iterable>)); ((k, sum(g)) for k, g in groupby(<iterable>, <function>))""",
    ),
}
_SIMPLE = """
<x|y|total> <=|+=|-=> <num>; <x|y> = <num>; x, y = <num>, <num>; x, y = <pair>; <i|j> <=|+=> <int>;
<i|j> = <int>; <item> <=|+=> <num>; <item> = <num>; <item>, <item> = <num>, <num>; u = <pair>;
p = <obj>; r = <list>; grid[<int> % 2] = <list>; items[<int> % len(items)] = <obj>;
<obj>.size = <num>; <obj>.move(<num>); o.other = <obj>; x, *_, y = <list>; p += <obj>;
out.append(<num>); out.append(<obj>); out.append(<list>); out.append(<bool>); out.append(<key>);
out.append([<pair>, <int>]); out.extend(<iterable>); out.append({'v': <num>, 'p': <obj>});
len(r) < 6 and r.<append(|insert(i % 5, ><num>); x = a.pop(<|0|-2>) if len(a) > 3 else x;
<list>.<sort|reverse>(); d[<key>] = <num>; d[<0|1>] += <num>; y = d.setdefault(<key>, <num>);
x = d.pop(<int> % 9 + 2, y); s.<add|add|discard>(<key>); groups[<key>].append(<num>);
counts[<key>] += 1; q.<append|appendleft>(<num>); y = q.<pop|popleft>() if len(q) > 1 else 0;
heapq.heappush(heap, <pair>); u = heapq.heappop(heap) if heap else u;
len(b) < 6 and bisect.insort(b, <num>); out.append([k for k in <s|d|d.items()>]);
out.append({v: <num> for v in range(n)}); Noisy(out, <int>); o.held = Noisy(out, <int>);
<list>.sort(key=<function><|, reverse=True>); len(r) > 3 and r.remove(<num>); heapq.heapify(<list>);
d[5] = <num>\ndel d[<5|5|6>]; counts[Side.<LEFT|RIGHT>.name] += 1; from math import sqrt;
<w|o.v> = <vector>; <w|o.v|o.m[j % 3]> <+=|*=|=> <vector>; <w|o.v> <-=|/=> <num>;
<w|o.v>[<0|i % 3|:>] = <num>; out.append(<vector>); o.m[:, 0] = <vector>; Point.made += <num>;
out.append(<vector>.tolist()); x, _, y = <vector>; out.append(<small>);
<o.long|o.m>[<1:3|i:j|:>] <=|+=> <num>; o.long[<:3|2:5>] <=|-=> <small>; o.m *= <small>
"""
_COMPOUND = """\
for <x|y|_> in <iterable>:\n<loop>; for <i|j> in range(<n|3>):\n<loop>; for p in items:\n<loop>;
for x, y in <pairs>:\n<loop>; for r in grid:\n<loop>; if <bool>:\n<block>;
if <bool>:\n<block>\nelse:\n<block>; for c in text[:3]:\n    counts[c] += 1\n<loop>;
for _ in range(2):\n<loop>\nelse:\n<block>; with noted(out):\n<block>;
try:\n<block>\nexcept (LookupError, TypeError, ArithmeticError):\n<block>;
try:\n<block>\n    y = d[<key>] // <int>\nexcept <KeyError|ZeroDivisionError>:\n<block>;
try:\n    if <bool>:\n        raise ValueError(<num>)\nexcept ValueError:\n<block>;
match <pair>:\n    case (0, x) | Pair(x, 1):\n        pass\n    case (int(), y):\n        pass;
try:\n<block>\nfinally:\n    out.append(<i|x>);
def inner(v):\n    nonlocal x\n    x += v\n    return <num>\ny = inner(<num>) + inner(1);
source = <generator>\ny = next(source, 0)\nfor x in source:\n<loop>\nout.extend(source)"""


class _Writer:
    def __init__(self, rng: random.Random) -> None:
        self.rng = rng

    def _pick(self, templates: str) -> str:
        return self.rng.choice(templates.split(";")).strip()

    def _fill(self, template: str, depth: int, nesting: int = 0, in_loop: bool = False) -> str:
        def part(match: re.Match) -> str:
            rule = match[1]
            if "|" in rule:
                return self.rng.choice(rule.split("|"))
            if rule == "order":
                return self.rng.choice(["<", "<=", "==", "!=", ">", ">="])
            if rule in ("block", "loop"):
                return self.block(nesting + 1, in_loop or rule == "loop", self.rng.randint(1, 3))
            simple, nested = _EXPRESSIONS[rule]
            goes_on = nested and self.rng.random() < 0.38 * depth
            return self._fill(self._pick(nested if goes_on else simple), depth - 1)

        return re.sub(r"<(\w+|(?![ <])[^<>]*\|[^<>]*)>", part, template)

    def _statement(self, nesting: int, in_loop: bool) -> str:
        chance = self.rng.random()
        if chance < (0.7, 0.25, 0)[nesting]:
            return self._fill(self._pick(_COMPOUND), 2, nesting, in_loop)
        if in_loop and chance > 0.93:
            return self._fill("if <bool>:\n    <break|continue>", 1)
        return self._fill(self._pick(_SIMPLE), 2)

    def block(self, nesting: int, in_loop: bool, count: int) -> str:
        text = "\n".join(self._statement(nesting, in_loop) for _ in range(count))
        return "\n".join("    " + line for line in text.splitlines())


def generate(rng: random.Random) -> Program:
    body = _Writer(rng).block(0, False, rng.randint(2, 3))
    oddness, manner = rng.choice([0, 1, 1, 2]), rng.randrange(24)
    levels = oddness, oddness, 2
    calls = tuple(Call(rng.randint(2, 4), x, manner, rng.randrange(1 << 20)) for x in levels)
    return Program(f"def f({PARAMETERS}):\n{_START}{body}\n{_RESULTS}", (), calls)
