"""Undoes what importing USearch does to the system's C++ runtime, after which ONNX Runtime and torch would crash.

USearch's wheel holds a copy of libstdc++. The loader makes both copies share the slot numbers of most of a locale's
facets, but not those named here. The copy that starts second gives these slots that are taken, and so its classic
locale has one facet in the place of another.
"""

import ctypes
import sys
from contextlib import suppress

SHARED_SLOT, WIDE_SLOT = "_ZNSt8numpunctIcE2idE", "_ZNSt5ctypeIwE2idE"
OWN_SLOTS = [
    "_ZNSt5ctypeIcE2idE",
    WIDE_SLOT,
    *(f"_ZNSt7codecvtI{types}11__mbstate_tE2idE" for types in ("cc", "wc", "Dsc", "Dic", "DsDu", "DiDu")),
]


def mend_after_usearch() -> None:
    """Changes nothing unless the system's runtime has such a clash."""
    # Another system, or another build of either library, lacks these names and the fault.
    with suppress(OSError, ValueError, AttributeError):
        system, theirs = ctypes.CDLL("libstdc++.so.6"), ctypes.CDLL(sys.modules["usearch.compiled"].__file__)
        classic, rebuild = system["_ZNSt6locale7classicEv"], system["_ZNSt6locale5_ImplC1Em"]
        classic.restype = ctypes.POINTER(ctypes.c_void_p)
        locale = ctypes.c_void_p(classic()[0])  # this call starts the runtime, if nothing has yet
        slots = [(_slot(system, name), _slot(theirs, name).value) for name in OWN_SLOTS]
        shares = ctypes.addressof(_slot(system, SHARED_SLOT)) == ctypes.addressof(_slot(theirs, SHARED_SLOT))
        # Many shared facets come before this one, so its slot is higher in the copy that started first.
        if not shares or _slot(system, WIDE_SLOT).value >= _slot(theirs, WIDE_SLOT).value:
            return
        take_slot = system["_ZNKSt6locale2id5_M_idEv"]
        taken = ctypes.c_int.in_dll(theirs, "_ZNSt6locale2id11_S_refcountE").value
        while take_slot(ctypes.byref(ctypes.c_size_t())) + 1 < taken:  # so that a later facet gets a free one
            pass
        for own, agreed in slots:
            own.value = agreed
        rebuild(locale, ctypes.c_size_t(2))  # with the count of references that libstdc++ gives it


def _slot(library: ctypes.CDLL, name: str) -> ctypes.c_size_t:
    return ctypes.c_size_t.in_dll(library, name)
