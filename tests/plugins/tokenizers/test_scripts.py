"""Text in any script, with combining marks or without spaces, under the default options."""

import csv
import itertools
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plait
from plait_tokenizers import Bpe, Ngrams, Word, WordPiece, scripts
from plait_tokenizers.base import write_state

# The separator of words, then the words for times, foods, praise and blame.
LANGUAGES = {
    "hindi": (" ", "आज कल रात", "चाय रोटी खीर", "अच्छी मीठी", "बुरी फीकी"),
    "bengali": (" ", "আজ কাল রাতে", "চা ভাত মাছ", "ভালো মিষ্টি", "বাজে বাসি"),
    "tamil": (" ", "இன்று நேற்று இரவு", "டீ சோறு மீன்", "ருசி சுவை", "மோசம் கேடு"),
    "arabic": (" ", "اليَوْمَ أَمْسِ لَيْلًا", "شَايٌ خُبْزٌ لَحْمٌ", "حَسَنٌ طَيِّبٌ", "سَيِّئٌ مُرٌّ"),
    "hebrew": (" ", "הַיּוֹם אֶתְמוֹל לַיְלָה", "תֵּה לֶחֶם דָּג", "טָעִים יָפֶה", "רַע מַר"),
    "persian": (" ", "امروز دیروز شب", "چای نان آش", "خوش‌مزه می‌خورم", "بد‌مزه نمی‌خورم"),
    "decomposed": (" ", "nay mai qua", "trà cơm cá", "đã ưa", "dở tệ"),
    "chinese": ("", "今天 昨天 晚上", "米饭 面条 饺子", "很好吃 真香", "很难吃 太咸"),
    "japanese": (
        "",
        "今日の 昨日の 夜の",
        "ラーメンは すしは 茶は",
        "おいしい 最高",
        "まずい 最低",
    ),
    "korean": (" ", "오늘 어제 밤", "밥 국 차", "잘 꼭", "안 못"),
    "korean unspaced": ("", "오늘 어제 아침", "국밥 김치 라면", "맛있다 최고다", "맛없다 별로다"),
    "thai": ("", "วันนี้ เมื่อวาน คืนนี้", "ข้าว ชา ปลา", "อร่อย ดีมาก", "แย่ เค็มไป"),
    "lao": ("", "ມື້ນີ້ ມື້ວານ ຄືນນີ້", "ເຂົ້າ ຊາ ປາ", "ແຊບ ດີຫຼາຍ", "ເຄັມ ຂົມ"),
    "khmer": ("", "ថ្ងៃនេះ ម្សិលមិញ យប់", "បាយ តែ ត្រី", "ឆ្ងាញ់ ល្អ", "អាក្រក់ ប្រៃ"),
    "myanmar": ("", "ဒီနေ့ မနေ့က ည", "ထမင်း ငါး ဟင်း", "ကောင်းတယ် ချိုတယ်", "ဆိုးတယ် ငန်တယ်"),
    "tibetan": ("་", "དེ་རིང ཁ་སང དགོང་མོ", "ཇ ཤ འབྲས", "ཞིམ་པོ ཡག་པོ", "སྡུག་ཅག ངན་པ"),
    "mixed": ("", "今天 昨天 晚上", "的iPhone的 的Mac的 的TV的", "nice 5分", "awful 1分"),
    "emoji": (" ", "now then soon", "tea rice fish", "👍🏽 ❤️", "👎🏽 💔"),
}


def sentences(language):
    """Labelled sentences: for training, and for testing with an unseen pair of time and food."""
    separator, *words = LANGUAGES[language]
    if language == "decomposed":
        words = [unicodedata.normalize("NFD", each) for each in words]
    times, foods, good, bad = (each.split(" ") for each in words)
    train, test = [], []
    for time, food, verdict in itertools.product(times, foods, good + bad):
        split = test if times.index(time) == foods.index(food) else train
        split.append((separator.join([time, food, verdict]), "good" if verdict in good else "bad"))
    return train, test


def fitted(kind, texts, **options):
    tokenizer = kind(kind.Options(**options))
    tokenizer.fit(texts)
    return tokenizer


def pieces(tokenizer, text):
    return tokenizer.pieces(tokenizer.encode([text])[0])


@pytest.mark.parametrize(
    ("language", "recipe", "changes"),
    [(language, "tfidf", {}) for language in LANGUAGES]
    + [("chinese", "fasttext", {}), ("thai", "cnn", {}), ("hindi", "cnn", {"tokenizer": "word"})],
)
def test_separable_text_in_any_script_is_classified(language, recipe, changes, tmp_path):
    data = {}
    for name, rows in zip(("train", "valid"), sentences(language), strict=True):
        with (tmp_path / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
        data[name] = {"type": "csv", "path": tmp_path / name}
    quick = {"train.steps": 30, "train.validate_every": 30, "train.optimizer.lr": 0.03}
    recipe = plait.Recipe.load(f"classify/sst2-{recipe}", {"data": data} | quick | changes)
    assert plait.train(recipe, tmp_path / "run").scores["valid"]["accuracy"] == 100


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(
    ("kind", "options"), [(Word, {}), (Word, {"split": "whitespace"}), (Bpe, {})]
)
def test_new_sentences_in_any_script_are_known_and_decode(language, kind, options):
    train, test = ([text for text, _ in rows] for rows in sentences(language))
    tokenizer = fitted(kind, train, **options)
    encoded = [[*map(int, ids)] for ids in tokenizer.encode(test)]  # as a model would write them
    assert tokenizer.decode(encoded) == test


@pytest.mark.parametrize("language", ["chinese", "thai", "khmer", "myanmar", "tibetan"])
def test_wordpiece_reads_long_text_without_spaces(language):
    train, test = ([text for text, _ in rows] for rows in sentences(language))
    tokenizer, text = fitted(WordPiece, train), LANGUAGES[language][0].join(test * 3)
    assert tokenizer.decode(tokenizer.encode([text])) == [text]


def test_word_splits_unspaced_scripts_into_characters_and_keeps_spaces():
    text = "我用iPhone 15，很好 ข้าวดี."
    tokenizer = fitted(Word, [text, "今天天气很好", "วันนี้อากาศดีมาก"])
    expected = "我 用 iPhone 15 ￭， 很 好 ▁ ข้ า ว ดี ."
    assert pieces(tokenizer, text) == expected.split()
    found = [text[start:end] for start, end in tokenizer.spans([text])[0]]
    assert found == [each.strip("￭").replace("▁", " ") for each in expected.split()]


@pytest.mark.parametrize("split", ["punctuation", "whitespace", "letters"])
@pytest.mark.parametrize(
    "text",
    ["我们 明天 去 北京 看 朋友", "วันนี้ ฉัน กิน ข้าว อร่อย", "오늘 날씨가 정말 좋다", "می‌خورم ශ්‍රී"],
)
def test_segmented_text_keeps_its_words(split, text):
    assert pieces(fitted(Word, [text], split=split), text) == text.split()


def test_a_rare_foreign_name_stays_one_word_in_tokenised_text():
    tokenizer = fitted(
        Word, ["the game is set in a war"] * 50 + ["戦場のヴァル"], split="whitespace"
    )
    assert pieces(tokenizer, "戦場のヴァル") == ["戦場のヴァル"]


def test_ngrams_of_unspaced_text_are_characters_and_their_pairs():
    tokenizer = fitted(Ngrams, [text := "不好吃 OK"], longest=1)
    assert pieces(tokenizer, text) == ["不", "好", "吃", "OK", "不▁好", "好▁吃"]


def test_ngrams_keep_words_whole_under_a_pattern_and_in_any_normal_form():
    tokenizer = fitted(Ngrams, [text := "अच्छी café"], longest=1, word=r"\w{2,}")
    assert pieces(tokenizer, unicodedata.normalize("NFD", text)) == text.split()


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.text("好のーก้ཀ་a1，. ", max_size=12),
    st.sampled_from(["punctuation", "whitespace", "letters"]),
)
def test_every_token_of_unspaced_text_has_its_span(text, split):
    tokenizer = fitted(Word, ["好好好好กกกกกกกཀ་ཀ་ཀ"], split=split)
    [ids], [spans] = tokenizer.encode([text]), tokenizer.spans([text])
    tokens = [each.strip() for each in tokenizer.decode([[each] for each in ids])]
    assert [text[start:end].strip() for start, end in spans] == tokens


@pytest.mark.parametrize(
    ("kind", "options", "tokens", "text"),
    [
        (Ngrams, {"longest": 1, "word": r"\b\w\w+\b"}, ["अच", "很好吃"], "अच्छी a 很好吃 🙂"),
        (Word, {}, ["很好吃", "\t。"], "很好吃。"),
        (Word, {"split": "letters"}, ["می", "خورم"], "می‌خورم"),
        (WordPiece, {}, ["ข้าว", "##ดี"], "ข้าวดี"),
    ],
)
def test_a_tokenizer_saved_by_0_1_splits_as_it_did(kind, options, tokens, text, tmp_path):
    write_state(tmp_path, {"type": kind.name, "options": options, "tokens": tokens})
    for _ in range(2):  # and again, once this release has saved it
        (tokenizer := kind(kind.Options())).load(tmp_path)
        first = len(tokenizer.special_tokens)
        assert tokenizer.encode([text]) == [[first, first + 1]]
        tokenizer.save(tmp_path)


def test_a_script_that_first_appears_late_in_a_corpus_is_split(monkeypatch):
    monkeypatch.setattr(scripts, "SAMPLE_CHARACTERS", 10)
    assert pieces(fitted(Word, ["a long English text", "很好吃"]), "好吃") == ["好", "吃"]
