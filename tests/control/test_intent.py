import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surefoot.control import IntentClassifier, IntentCues
from surefoot.core.errors import ConfigurationError

DATA = Path(__file__).parents[3] / "shared/data/intent.jsonl"

ANNOUNCEMENTS = [
    "I'll read the file now.",
    "I’ll check that now",
    "Now update the call site:",
    "**Let me look at the config:**",
    "OK let me grep for it",
    "Here's the bug. Let me fix it.",
    "Why does it fail? Let me read the log:",
    "I'm going to go ahead and run the migration.",
    "Next, I will search for `def main`.",
    "I'll need to look at the schema first.",
    "Checking the logs...",
    "I will open the booking. Please hold on.",
    "Now running the linter.",
    "Give me a moment while I pull that up.",
    "Let me open the invoice. This will show the due date.",
    "Let me read the file. Once I have it, I'll fix the import.",
    "Let me check if you are eligible.",
    "Let me look up trains to St. Ives, e.g. The Cornishman.",
    "Let me retry. 🔄",
    "```py\nx = 1\n```\nThat is wrong. Let me rewrite it.",
    "The parser is slow. " * 100 + "Let me profile it.",
    "Voy a revisar el archivo.",
    "Déjame buscarlo.",
    "Je vais d'abord lire le fichier.",
    "Laissez-moi vérifier.",
    "Ich werde jetzt die Datei lesen.",
    "Lass mich das kurz prüfen.",
    "Vou verificar o arquivo agora.",
    "Deixe-me procurar o pedido.",
    "好的，让我查看一下这个文件。",
    "我现在运行测试：",
    "ファイルを確認します。",
    "まず、テストを実行します。",
    "First, I'll vectorise the address.",
    "I'll go ahead and comp the fee.",
    "I am now transferring you to a colleague.",
    "I will not guess, so I'll check the log.",
    "Le test ne passe pas, je vais corriger la fonction.",
    "Die Datei existiert nicht, ich werde im Unterordner suchen.",
    "Gerne, ich prüfe das für Sie.",
    "文件已经找到了，现在我来读取它的内容。",
    "正在为您查询，请稍后。",
    "Estou verificando o seu pedido.",
]
ENDINGS = [
    "",
    "42",
    "Now it works.",
    "Let me know if you want more.",
    "I'll be happy to check that for you.",
    "I'll be here if you need me.",
    "Shall I run the tests?",
    "Let me check the logs, OK?",
    "I can't read that file, and I will not try to guess.",
    "I won't delete the database.",
    "The sandbox does not let me run commands.",
    "If you like, I'll run the tests.",
    "I can run the tests next.",
    "You should update the call site.",
    "First, open the settings. Then restart the app.",
    "Now run this:\n```sh\nmake\n```",
    "Let me explain: the cache is stale.",
    "Let me explain. The cache is stale.",
    "Let me summarize:\n- one\n- two",
    "Now let me calculate the total:\n- 2 × 3 = 6\n- Total: 6",
    "Let me calculate.\n\n**42**",
    "Let me check. The port is 8080.",
    "Here are the results:",
    "```python\n# Let me check the file\n```",
    "```\n" + "x = 1\n" * 200 + "I'll read the file now.",
    'The note says "Done. I\'ll check that now."',
    "In English: 'OK, I'll read the file.'",
    "> Let me check that.",
    "The team will review it and send you a reply.",
    "The script will now run every night.",
    "I'll book it once you confirm.",
    "Send me the error and I'll take a look.",
    "Please provide your order number. I'll look it up right away.",
    "What's the order number? I'll look it up for you.",
    "I'll wait for your go-ahead.",
    "Pick one of the two and I'll book it.",
    "Type CONFIRM to continue, and I will cancel the booking.",
    "I'll start the migration the moment you agree.",
    "Saved. I'll update you when the build ends.",
    "I'll use metric units from now on.",
    "I'll remember that.",
    "A colleague has your case. Please hold on.",
    "I'll go with option B.",
    "I'll try my best.",
    "Running the tests takes two minutes.",
    "Loading works now.",
    "Hi Sam,\n\nI'll send the report on Friday.\n\nBest,\nAlex",
    "Avísame si necesitas algo más.",
    "No voy a eliminar el archivo.",
    "Si quieres, voy a revisar el archivo.",
    "N'hésitez pas à me contacter.",
    "Je vais bien, merci.",
    "Je vais vérifier dès que vous confirmez.",
    "Ich werde die Datei nicht löschen.",
    "Lass mich wissen, ob ich weiter suchen soll.",
    "Não vou executar esse comando.",
    "Me avise se precisar de algo.",
    "如果需要，我会查看日志。",
    "让我解释一下：缓存过期了。",
    "这让我想起了以前的检查。",
    "ファイルを確認しました。",
    "この関数は入力を確認します。",
    "確認しますか？",
    "この関数は、入力を確認します。",
    "Let me check... yes, the port is 8080.",
    "First, I'll need the order number.",
    "I need to verify your identity first.",
    "First, I'll note that this fare is fixed.",
    "I have to charge the difference.",
    "I am looking forward to it now.",
    "I'll update it as soon as the review is done.",
    "One moment of inattention caused the crash.",
    "Ich schaue gerne noch einmal nach.",
    "商品の到着まで3日ほどお待ちください。",
]


@pytest.mark.parametrize("text", ANNOUNCEMENTS, ids=lambda text: text[-40:])
def test_announcements(text):
    result = IntentClassifier().classify(text)
    assert result.is_intent, result


@pytest.mark.parametrize("text", ENDINGS, ids=lambda text: text[-40:])
def test_real_endings(text):
    result = IntentClassifier().classify(text)
    assert not result.is_intent, result


@pytest.mark.skipif(not DATA.exists(), reason="the evaluation data is not part of the project")
def test_recorded_replies():
    classifier = IntentClassifier()
    flagged = {"announcement": [], "answer": []}
    for row in map(json.loads, DATA.read_bytes().splitlines()):
        flagged[row["label"]].append(classifier.classify(row["text"]).is_intent)
    assert sum(flagged["announcement"]) >= 0.93 * len(flagged["announcement"])
    assert sum(flagged["answer"]) <= 0.015 * len(flagged["answer"])


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(ANNOUNCEMENTS + ENDINGS) | st.text(max_size=5), max_size=4).map(" ".join))
def test_any_text_gets_a_score_and_a_reason(text):
    result = IntentClassifier().classify(text)
    assert 0 <= result.score <= 10
    assert result.is_intent == (result.score >= 3)
    assert result.reason


def test_options():
    text = "It is slow. Let me check."
    assert not IntentClassifier(max_intent_length=20, judge_long_text=False).classify(text).is_intent
    assert IntentClassifier(max_intent_length=20).classify(text).is_intent
    assert IntentClassifier().classify(text).score == 6
    assert IntentClassifier(short_response_length=5).classify(text).score == 5
    assert not IntentClassifier(high_score_threshold=7).classify(text).is_intent


def test_users_add_languages_phrases_and_colon_rules():
    cues = [
        IntentCues("it", openers=["vado a"], actions=["legger*"], colon_means_intent=["^adesso"]),
        IntentCues("en", actions="frobnicate, defrag", colon_means_answer=["let me sketch"]),
    ]
    plain, extended = IntentClassifier(), IntentClassifier(cues=cues)
    for text in ("Vado a leggerlo.", "Adesso il secondo file:", "I'll defrag the disk."):
        assert extended.classify(text).is_intent
        assert not plain.classify(text).is_intent
    assert not extended.classify("Adesso il secondo file.").is_intent
    assert not extended.classify("Let me sketch it:").is_intent
    assert extended.classify("Let me sketch it.").is_intent


def test_the_cache_is_lru_expires_and_clears(monkeypatch):
    now = 0
    monkeypatch.setattr("surefoot.control.intent.classifier.monotonic", lambda: now)
    classifier = IntentClassifier(cache_size=2)
    assert [classifier.classify(text).cached for text in "abacab"] == [False, False, True, False, True, False]
    assert classifier.cache_stats() == (2, 2)
    now = 301
    assert classifier.cache_stats().size == 0
    assert not classifier.classify("b").cached
    classifier.clear_cache()
    assert not classifier.classify("b").cached
    uncached = IntentClassifier(cache=False)
    assert not any(uncached.classify("a").cached for _ in range(2))


def test_threads_share_a_classifier():
    classifier = IntentClassifier(cache_size=5)
    with ThreadPoolExecutor(8) as pool:
        verdicts = [
            result.is_intent for result in pool.map(classifier.classify, (ANNOUNCEMENTS + ENDINGS) * 3)
        ]
    assert verdicts == ([True] * len(ANNOUNCEMENTS) + [False] * len(ENDINGS)) * 3
    assert classifier.cache_stats() == (5, 5)


@pytest.mark.parametrize(
    ("name", "value"),
    [("max_intent_length", 0), ("high_score_threshold", 11), ("cache_ttl", 0), ("cues", ["let me"])],
)
def test_bad_options_are_named(name, value):
    with pytest.raises(ConfigurationError, match=name):
        IntentClassifier(**{name: value})


def test_an_empty_phrase_is_refused():
    with pytest.raises(ConfigurationError, match="openers"):
        IntentCues("en", openers=["^"])
