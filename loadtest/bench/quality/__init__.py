"""The top of the list on a frozen split, for marsrank and its peers. The peers import nothing from marsrank."""
