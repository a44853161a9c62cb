import random

import pytest
import rouge
import sacrebleu
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from rouge_score.rouge_scorer import RougeScorer
from seqeval.metrics import classification_report, f1_score
from seqeval.scheme import IOB2, IOBES

from lit_s2s import Bleu, EntityScores, ExactMatch, Rouge, TokenF1
from lit_s2s.metrics.csl import CslScores


def score(metric, *arguments):
    metric.update(*arguments)
    result = metric.compute()
    return {name: value.item() for name, value in result.items()} if isinstance(result, dict) else result.item()


@pytest.mark.parametrize(
    ("prediction", "reference", "expected", "unit"),
    [
        ("今天下雨", "今天下雨", [1, 1, 1], "character"),
        ("今天下雨", "今天下雪", [0.75, 2 / 3, 0.75], "character"),
        ("好好好好", "好人", [1 / 3, 0, 1 / 3], "character"),
        ("", "今天", [0, 0, 0], "character"),
        ("The cats sat", "the cat sat", [2 / 3, 0, 2 / 3], "word"),
    ],
)
def test_rouge_by_hand(prediction, reference, expected, unit):
    metric = Rouge()
    assert list(score(metric, [prediction], [reference]).values()) == pytest.approx(expected)
    assert metric.unit() == unit


def test_text_scores_equal_the_reference_libraries():
    rng = random.Random(0)
    predictions, references = ([" ".join(rng.choices("abc", k=rng.randint(1, 14))) for _ in range(40)] for _ in "pr")
    chinese = [[t.translate(str.maketrans("abc", "今天雨", " ")) for t in side] for side in (predictions, references)]
    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"])
    each = [scorer.score(reference, prediction) for prediction, reference in zip(predictions, references, strict=True)]
    expected = {name: sum(scores[name].fmeasure for scores in each) / 40 for name in each[0]}
    bleu = sacrebleu.corpus_bleu(predictions, [references], smooth_method="none").score / 100
    for texts in ((predictions, references), chinese):
        assert score(Rouge(), *texts) == pytest.approx(expected, abs=1e-6)
        assert score(Bleu(), *texts) == pytest.approx(bleu, abs=1e-6)


def test_exact_match_ignores_only_case_and_spacing():
    predictions = ["风弦未拨", "New york", "newyork", "下雨。"]
    assert score(ExactMatch(), predictions, ["风 弦 未 拨", "new York", "new york", "下雨"]) == 0.5


@pytest.mark.parametrize(("scheme", "theirs", "roles"), [("BIO", IOB2, "BII"), ("BIOES", IOBES, "BIES")])
def test_entity_scores_equal_seqeval(scheme, theirs, roles):
    rng = random.Random(0)
    tags = ["O", *(f"{role}-{label}" for role in roles for label in ("PER", "LOC"))]
    gold = [rng.choices(tags, k=rng.randint(1, 12)) for _ in range(300)]
    predicted = [[tag if rng.random() < 0.8 else rng.choice(tags) for tag in row] for row in gold]
    report = classification_report(gold, predicted, mode="strict", scheme=theirs, output_dict=True)
    ours = score(EntityScores(["PER", "LOC"], scheme=scheme), predicted, gold)
    for suffix, row in (("", "micro avg"), ("/PER", "PER"), ("/LOC", "LOC")):
        for name in ("precision", "recall", "f1"):
            assert ours[name + suffix] == pytest.approx(report[row][name.replace("f1", "f1-score")])
    assert ours["support/PER"] == report["PER"]["support"]
    assert score(EntityScores(mode="lenient"), predicted, gold)["f1"] == pytest.approx(f1_score(gold, predicted))


def test_strict_and_lenient():
    tags = [["I-PER", "I-PER"]], [["B-PER", "I-PER"]]
    assert score(EntityScores(), *tags)["f1"] == 0
    assert score(EntityScores(mode="lenient"), *tags)["f1"] == 1
    assert score(EntityScores(scheme="BIOES"), [["B-ORG", "M-ORG", "E-ORG"]], [[(0, 3, "ORG")]])["f1"] == 1


def test_an_unlisted_type_is_still_a_miss():
    scores = score(EntityScores(["PER"]), [[(0, 2, "PER")]], [[(0, 2, "PER"), (3, 5, "LOC")]])
    assert (scores["recall"], scores["recall/PER"], scores["support/(other)"]) == (0.5, 1, 1)


def test_token_f1():
    # Gold tags 北 京 New York; the prediction tags 北 京 大 New. Three of four agree on each side.
    gold, predicted = [(0, 2, "LOC"), (5, 13, "LOC")], [(0, 3, "LOC"), (5, 8, "LOC")]
    assert score(TokenF1(), [predicted], [gold], ["北京大学在New York"]) == 0.75


def test_the_published_csl_scores_count_distinct_characters():
    scores = CslScores()(["A aab", "今天下雨了", ""], ["abcc", "今天下雨了", "好"])
    assert scores["rouge1"].item() == pytest.approx((0.8 + 1 + 0) / 3)  # with counts the first would be 0.5
    smoothed = (2 / 4 * 1 / 3 * 0.1 / 2 * 0.1 / 1) ** 0.25
    assert scores["bleu"].item() == pytest.approx((smoothed + 1 + 0) / 3)


def test_the_csl_scores_equal_those_of_rouge_and_nltk():
    rng = random.Random(0)
    for _ in range(400):
        prediction, reference = (rng.choices("今天下雨a..", k=rng.randint(0, 12)) for _ in "pr")
        try:
            (theirs,) = rouge.Rouge().get_scores(" ".join(prediction), " ".join(reference))
            bleu = sentence_bleu([reference], prediction, smoothing_function=SmoothingFunction().method1)
            expected = [*(theirs[f"rouge-{kind}"]["f"] for kind in "12l"), bleu]
        except ValueError:  # it refuses an empty text
            expected = [0] * 4
        ours = score(CslScores(), ["".join(prediction)], ["".join(reference)])
        assert list(ours.values()) == pytest.approx(expected, abs=1e-6), (prediction, reference)
