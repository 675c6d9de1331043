from hypothesis import given, settings
from hypothesis import strategies as st

from marsrank.ranker.spelling import words
from marsrank.ranker.word_numbers import WordNumbers

VALUES = st.text("aAbß_ 1.-\n\0é東京İ😀", max_size=12) | st.text() | st.sampled_from([5.0, "5.0", True, ["a b", "c"]])


@settings(deadline=None)
@given(st.lists(st.lists(VALUES, max_size=6), max_size=3))
def test_the_numbered_words_are_those_of_each_text_alone(batches):
    numbering = WordNumbers()
    for values in batches:
        for value, numbers in zip(values, numbering.of(values, 3).tolist(), strict=True):
            assert numbers == [*map(numbering.by_word.__getitem__, words(value)[:3]), 0, 0, 0][:3]
    assert list(numbering.by_word.values()) == list(range(1, len(numbering.by_word) + 1))
