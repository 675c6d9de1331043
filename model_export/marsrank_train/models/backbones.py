"""The backbones by name. A new one is a file and a line here."""

from marsrank.errors import MarsrankError
from marsrank_train.models.backbone import Backbone
from marsrank_train.models.bst import Bst
from marsrank_train.models.din import Din
from marsrank_train.models.dnn import Dnn
from marsrank_train.models.sasrec import SasRec
from marsrank_train.models.tin import Tin

BACKBONES: dict[str, type[Backbone]] = {"dnn": Dnn, "din": Din, "sasrec": SasRec, "bst": Bst, "tin": Tin}
MARS_SUFFIX = "+mars"
MODEL_NAMES = [name + suffix for name in BACKBONES for suffix in ("", MARS_SUFFIX)]


def check_model_names(*names: str) -> None:
    for name in names:
        if name not in MODEL_NAMES:
            raise MarsrankError(f"no model is called {name!r}; choose from {', '.join(MODEL_NAMES)}")
