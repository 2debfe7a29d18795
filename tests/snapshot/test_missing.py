"""A value whose package is missing, or has changed, can be had again once the package is as it was."""

import textwrap

import pytest

from support.libraries import Libraries

SHOP = """
import enum

SETTINGS = {"currency": "EUR"}

class Cart:
    def __init__(self, *items):
        self.items = list(items)

class Slim:
    __slots__ = ("old", "size")

class Rows(list): pass
class Name(str): pass
class Pair(tuple): pass
class Size(enum.Enum):
    LARGE = 2

class Handle(bytearray):
    def __reduce_ex__(self, protocol):
        return reopen, (bytes(self),), {"owner": self.owner}

def reopen(data):
    return Handle(data)
"""

SESSION = """
import shop
shop.SETTINGS["currency"] = "CHF"
shared = [1, 2]
cart = shop.Cart(shared, "tea"); cart.itself = cart
class Gift(shop.Cart):
    def count(self): return len(self.items) + bonus
    def base(self): return super().__init__.__qualname__
Gift.empty = Gift()
gift, bonus = Gift(1, 2, 3), 10
rows = shop.Rows([shared]); rows.append(rows); rows.title = "rows"
handle = shop.Handle(b"x" * 100_000); handle.owner = [handle]
mixed = {"name": shop.Name("n"), "pair": shop.Pair((shared, 3)), shop.Size.LARGE: {shop.Cart}}
"""

CHECK = """[
    cart.items, cart.itself is cart, cart.items[0] is shared, gift.count(), gift.base(), Gift.empty.items,
    rows[0] is shared, rows[1] is rows, rows.title, len(handle), handle.owner[0] is handle,
    type(mixed["name"]).__name__, mixed["pair"][0] is shared, mixed[shop.Size.LARGE] == {shop.Cart},
    shop.SETTINGS,
]"""


@pytest.fixture
def libraries(tmp_path, store):
    return Libraries(tmp_path, store)


def run_alone(libraries, code):
    with libraries.server() as server:
        result = server.open("s").run(textwrap.dedent(code))
    assert (result["status"], result["state"]) == ("ok", "saved"), result
    return result["value"], [entry["name"] for entry in result["lost"]]


def test_values_come_back_with_their_package(libraries):
    libraries.write("shop", SHOP)
    run_alone(libraries, SESSION)
    libraries.remove("shop")
    for number in 3, 4:
        _, lost = run_alone(libraries, f"shared.append({number})")
        assert {"shop", "cart", "Gift", "gift", "rows", "handle", "mixed['name']"} <= set(lost)
    libraries.write("shop", SHOP)
    wanted = [[[1, 2, 3, 4], "tea"], True, True, 13, "Cart.__init__", []]
    wanted += [True, True, "rows", 100_000, True, "Name", True, True, {"currency": "CHF"}]
    assert run_alone(libraries, CHECK) == (wanted, [])


def test_values_come_back_with_their_version(libraries):
    libraries.write("shop", SHOP)
    run_alone(
        libraries, "import shop; s = shop.Slim(); s.old, s.size = 1, 2; h = shop.Handle(3); h.owner = 4"
    )
    libraries.write("shop", SHOP.replace('"old", ', "").replace("reopen(data)", "reopen(data, mode)"))
    assert run_alone(libraries, "1") == (1, ["s", "h"])
    libraries.write("shop", SHOP)
    assert run_alone(libraries, "[s.old, s.size, len(h), h.owner]") == ([1, 2, 3, 4], [])


def test_an_import_for_its_effect_is_tried_again(libraries):
    libraries.write("shop", SHOP)
    libraries.write("plugin", "import shop; shop.Cart.extra = 5")
    run_alone(libraries, "import shop, plugin; del plugin")
    libraries.remove("shop")
    run_alone(libraries, "1")
    libraries.write("shop", SHOP)
    assert run_alone(libraries, "shop.Cart.extra") == (5, [])


def test_deleting_the_values_ends_the_complaints(libraries):
    libraries.write("shop", SHOP)
    run_alone(libraries, "import shop; shop.SETTINGS['a'] = 1; cart = shop.Cart()")
    libraries.remove("shop")
    run_alone(libraries, "del shop, cart")
    with libraries.server() as server:
        opened = server.call("open", session="s")
    assert (opened["lost"], opened["warnings"]) == ([], [])
