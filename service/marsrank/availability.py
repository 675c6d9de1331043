"""The words in which shops say whether an item is on sale, for files and posts alike."""

import re

TRUE = ("true", "t", "yes", "y")
# Spelled without NOT_OF_THE_WORD. They cover Google's and Meta's feeds, schema.org, WooCommerce and Shopify.
ON_SALE = (
    *TRUE,
    *("on", "available", "instock", "lowstock", "limitedavailability", "onlineonly"),
    *("preorder", "presale", "backorder", "onbackorder", "availablefororder", "madetoorder", "buildtoorder"),
    *("active", "enabled", "publish", "published", "visible"),
)
OFF_SALE = (
    *("false", "f", "no", "n", "off", "unavailable", "notavailable", "outofstock", "notinstock", "soldout", "reserved"),
    *("discontinued", "instoreonly", "inactive", "disabled", "draft", "archived", "unpublished", "unlisted", "hidden"),
)
# `Out of stock`, `out_of_stock` and `https://schema.org/OutOfStock` are one word.
NOT_OF_THE_WORD = "^https?://schema\\.org/|[\\s\u00a0\u202f_-]"


def is_off_sale(text: str) -> bool:
    """A number says how many are in stock."""
    try:
        return float(text) <= 0
    except ValueError:
        return re.sub(NOT_OF_THE_WORD, "", text.lower()) in OFF_SALE
