"""Generated titles, brands, prices and stock for the shop's items. They play no part in what users choose."""

import numpy as np

GOODS = {
    "books": ("novel", "atlas", "cookbook", "biography", "comic"),
    "games": ("chess set", "card game", "jigsaw", "dice game", "board game"),
    "garden": ("spade", "watering can", "planter", "hose", "bird feeder"),
    "kitchen": ("teapot", "frying pan", "mug", "bread knife", "mixing bowl"),
    "music": ("ukulele", "harmonica", "headphones", "speaker", "songbook"),
    "office": ("notebook", "desk lamp", "fountain pen", "stapler", "planner"),
    "pets": ("dog lead", "cat bed", "fish tank", "pet brush", "feeding bowl"),
    "shoes": ("boots", "sandals", "trainers", "slippers", "loafers"),
    "sport": ("yoga mat", "football", "racket", "helmet", "skipping rope"),
    "tools": ("hammer", "drill", "saw", "tape measure", "spanner"),
    "toys": ("kite", "teddy bear", "train set", "robot", "doll"),
    "travel": ("suitcase", "backpack", "neck pillow", "tent", "flask"),
}
CATEGORIES = tuple(GOODS)
STYLES = ("Classic", "Compact", "Deluxe", "Everyday", "Large", "Modern", "Vintage")
BRANDS = ("alder", "birch", "cedar", "elm", "hazel")
SOLD_OUT_SHARE = 0.1


def describe(count: int, seed: int) -> list[dict[str, str]]:
    """Item n has the id `i{n}`, and the categories take turns."""
    random = np.random.default_rng([seed, count])
    prices, brands = np.ceil(random.lognormal(3, 0.7, count)) - 0.01, random.integers(len(BRANDS), size=count)
    stock = random.integers(1, 60, count) * (random.random(count) >= SOLD_OUT_SHARE)
    items = []
    for item in range(count):
        turn, place = divmod(item, len(CATEGORIES))
        kinds = GOODS[CATEGORIES[place]]
        items.append(
            {
                "item_id": f"i{item}",
                "category": CATEGORIES[place],
                "title": f"{STYLES[(turn + place) % len(STYLES)]} {kinds[turn % len(kinds)]}",
                "brand": BRANDS[brands[item]],
                "price": f"{prices[item]:.2f}",
                "stock": str(stock[item]),
            }
        )
    return items
