"""The cues that ship, by language."""

from surefoot.control.intent.cues import IntentCues

ENGLISH = IntentCues(
    "en",
    announcements=(
        "^let me, and let me, but let me, so let me, ^lemme, ^allow me to, hold on while, hold while, "
        "wait while, ^a moment please, ^one sec*, give me a moment, give me a sec*, give me a minute, "
        "moment while, bear with me, ^hang on while, ^stand by while, ^on it$, I'm on it$, ^one moment$, "
        "^one moment ^, ^one moment please, ^one moment as, ^working on it$, ^working on it ^"
    ),
    openers=(
        "I'll need to, I will need to, I'll have to, I will have to, I'll, I will, I shall, I'm going to, "
        "I am going to, I'm gonna, I'm about to, I need to, I have to, I must, I should, I want to, "
        "I'd like to, ^let's, so let's, but let's, ^let us, ^time to, ^need to, ^going to, my next step is to"
    ),
    actions=(
        "access, activate, add, adjust, align, amend, analyse, analyze, append, apply, archive, assign, "
        "attempt, audit, authenticate, backtrack, begin, benchmark, book, broaden, browse, build, bump, "
        "calculate, call, cancel, capture, change, check, cherry pick, clean, clear, clone, close, collect, "
        "combine, comment out, commit, compare, compile, complete, compress, compute, conduct, configure, "
        "confirm, connect, consult, continue, convert, copy, correct, count, crawl, create, cross check, "
        "deactivate, debug, decode, define, delegate, delete, deploy, determine, diagnose, dig, disable, "
        "dispatch, dive, do a, do it, do so, do that, do the, do this, double check, downgrade, download, "
        "draft, drop, dump, edit, enable, escalate, evaluate, examine, exchange, execute, expand, explore, "
        "export, extend, extract, fetch, figure out, filter, finalise, finalize, find, finish, fix, format, "
        "forward, gather, generate, geocode, get, go through, grab, grep, handle, have a look, hook, "
        "identify, implement, import, initialize, initiate, inline, insert, inspect, install, integrate, "
        "investigate, invoke, isolate, issue, kick off, kill, launch, lint, list, load, locate, log, look, "
        "make a, make that, make the, make these, make this, make those, map, measure, merge, migrate, mock, "
        "modify, move, narrow, navigate, obtain, open, parse, patch, peek, perform, pick up, ping, place, "
        "plan, plot, poll, populate, post, prepare, print, probe, proceed, process, profile, publish, pull, "
        "push, put together, query, re, reactivate, read, reapply, rebase, rebook, rebuild, recalculate, "
        "recheck, record, redo, refactor, refine, refresh, refund, regenerate, register, reinstall, reload, "
        "remove, rename, render, reopen, reorder, repair, replace, reproduce, request, reread, rerun, "
        "reschedule, research, reserve, reset, resolve, restart, restore, restructure, resume, retest, "
        "retrieve, retry, revert, review, revise, rework, rewrite, roll, run, save, scaffold, scan, "
        "schedule, scrape, scroll, search, see how, see if, see the, see what, see where, see whether, "
        "see which, see why, send, set, simplify, skim, sort, spawn, spin up, split, squash, stage, start, "
        "stash, store, strip, submit, swap, switch, sync, tackle, take a closer look, take a look, "
        "take a screenshot, take care of, test, toggle, trace, track, transfer, trigger, trim, troubleshoot, "
        "try, turn off, turn on, tweak, undo, uninstall, unzip, update, upgrade, upload, use, validate, "
        "verify, view, visit, waive, widen, wire, work on, wrap, write"
    ),
    fillers=(
        "go ahead and, help you, now, first, next, then, also, just, quickly, actually, still, immediately, "
        "simply, carefully, manually, instead, please, okay, ok, alright"
    ),
    hints=(
        # A clause that starts with a participle, as a status line does.
        "^adding, ^analyzing, ^applying, ^attempting, ^booking, ^building, ^calling, ^cancelling, "
        "^canceling, ^checking, ^committing, ^confirming, ^continuing, ^creating, ^deleting, ^downloading, "
        "^editing, ^examining, ^executing, ^fetching, ^fixing, ^generating, ^getting, ^inspecting, "
        "^installing, ^investigating, ^loading, ^looking, ^moving on, ^opening, ^proceeding, ^processing, "
        "^pulling, ^querying, ^reading, ^removing, ^rerunning, ^retrieving, ^retrying, ^reviewing, ^running, "
        "^saving, ^scanning, ^searching, ^sending, ^starting, ^submitting, ^testing, ^transferring, ^trying, "
        "^updating, ^verifying, ^writing, I'm checking, I'm fetching, I'm looking, I'm processing, "
        "I'm reading, I'm running, I'm searching, I'm transferring, I am checking, I am fetching, "
        "I am looking, I am processing, I am reading, I am running, I am searching, I am transferring, "
        "I'm pulling, I'm updating, ^grabbing, ^listing, ^switching"
    ),
    now=(
        "^now, now$, ll now, will now, me now, right away, right now, immediately, m now, am now, ll first, "
        "will first, go ahead and, a different approach, another approach, ^first ^ I'll, ^next ^ I'll, "
        "^first I'll, ^next I'll, ^first ^ I will, ^next ^ I will"
    ),
    colon_means_intent=(
        "^now, ^next, ^first, ^then, ^also, ^finally, ^and also, ^do the same, ^same for, ^add, ^check, "
        "^create, ^fix, ^remove, ^update, ^verify, we need to, we'll"
    ),
    colon_means_answer=(
        "here is, here's, here are, ^the answer, ^the result is, ^the results are, in summary, ^summary, "
        "^to summarize, ^you can, ^you should, ^you need to, now you, for example$"
    ),
    exceptions=(
        "let me explain, let me clarify, let me summarize, let me summarise, let me recap, let me rephrase, "
        "let me be, let me say, let me tell, let me put it, let me assure, let me reiterate, "
        "let me emphasize, let me apologize, let me introduce, let me wish, let me thank, let me stop, "
        "let me leave, let me walk you, let me break it down, let me break this down, let me go$, "
        "allow me to explain, allow me to clarify, allow me to introduce, I'll be, I will be, I'll wait, "
        "I will wait, I'll stop, I will stop, I'll leave, I will leave, I'll let you, I'll remember, "
        "I'll keep, I will keep, I'll stay, will not, must not, should not, ll never, will never, ll always, "
        "will always, have to decline, must decline, have to say, have to admit, need your, need you to, "
        "need to know, get back to you, look forward, try my best, try to remember, try to be, "
        "try to do better, call you, call it a day, let's get started$, let's start$, let's begin$, "
        "works now, work now, passes now, pass now, fixed now, faster now, ll need a, "
        "ll need an, ll need some, ll need more, ll go with, ll assume, need to verify your identity, "
        "must verify your identity, need to correct myself, ll note, will note, ll say, will say, "
        "going to be, like to thank, want to thank, looking forward"
    ),
    conditions=(
        "^if, but if, and if, ^once, ^when, ^whenever, ^unless, ^otherwise, once I, once it, "
        "once the, once that, once we, when you're, when you are, when you have, whenever you, "
        "until you, if you like, if you'd, if you would, if you want, if you wish, if you prefer, "
        "if you need, if needed, upon confirmation, with your permission, "
        "tomorrow I, next time, in the future, in future, from now on, going forward, from here on, later$, "
        "for now$, shortly after, shortly$, as soon as the, as soon as it's, as soon as it is, as soon as "
        "that, "
        "^as soon as, as soon as I, tomorrow$, tomorrow morning, tonight$, tonight and, "
        "later today, later this, next week$, next month$, back with you, with you on, keep you, "
        "ll update you, will update you, ll notify you, will notify you, from this point, again on, "
        "will follow up, ll follow up, within the hour, business days$, hours$, end of day, end of the day"
    ),
    asides=(
        "^please hold, ^please wait, ^this will, ^this should, ^this may, ^this might, ^this way, "
        "^that way, ^that will, ^that should, ^it will take, ^it should only, ^it may take, ^it won't take, "
        "^then I, ^after that I, your patience, give me a moment, give me a sec*, give me a minute, "
        "give me just a"
    ),
    handovers=(
        "let me know, let us know, could you, can you, would you, will you, do you, should I, shall I, "
        "want me to, what is your, what's your, please provide, please confirm, please tell, please send, "
        "please share, please give, please reply, please specify, please choose, please select, "
        "please enter, please check, please try, please follow, please contact, kindly, ^tell me, ^send me, "
        "^give me, ^show me, ^paste, ^share, ^provide, ^upload, ^reply, ^say, just say, just tell me, "
        "just ask, feel free, don't hesitate, is there anything, you need anything, I'll need your, "
        "I will need your, I need your, I need you to, I'll need you to, need the following, "
        "need a few details, need some information, your confirmation before, your approval before, "
        "if you can, if you could, if you confirm, if you agree, if you approve, if you provide, "
        "if you share, if you give, if you send, if you tell, once you, after you, as soon as you, "
        "upon your, after your, ask for your, wait for your, await your, awaiting your, pending your, "
        "with your go ahead, ^approve, ^confirm, please approve, ll need the, will need the, say the "
        "word, for confirmation, "
        "the moment you, your say so, your explicit, the green light, get back to me, "
        "have a great, have a nice, have a good, have a wonderful, best regards, kind regards, sincerely$"
    ),
)

SPANISH = IntentCues(
    "es",
    announcements=(
        "un momento por favor, ^un momento, espera un momento, espere un momento, dame un momento, "
        "deme un momento, momento mientras, espera mientras, espere mientras, ^procedo a, ^ahora procedo, "
        "procederé, procederemos, intentaré, verificaré, revisaré, buscaré, comprobaré, consultaré, crearé, "
        "leeré, ejecutaré, actualizaré, registraré, procesaré, cancelaré, transferiré, escalaré, corregiré, "
        "analizaré, calcularé, generaré, realizaré, usaré, ahora reviso, ahora busco, ahora verifico, "
        "^veamos$, permítame un momento, permíteme un momento, modificaré, abriré, enviaré, añadiré, "
        "agregaré, eliminaré, obtendré, validaré, ^ahora mismo lo, ^enseguida lo, ^ahora lo reviso"
    ),
    openers=(
        "voy a, vamos a, déjame, déjeme, dejame, permíteme, permítame, permiteme, necesito, necesitaré, "
        "tengo que, debo"
    ),
    actions=(
        "abrir*, actualizar*, adjuntar*, agendar*, agregar*, analizar*, anular*, añadir*, aplicar*, "
        "arreglar*, asignar*, averiguar*, buscar*, calcular*, cambiar*, cancelar*, cargar*, chequear*, "
        "comenzar, comparar*, comprobar*, confirmar*, consultar*, continuar, corregir*, crear*, derivar*, "
        "descargar*, echar, editar*, ejecutar*, eliminar*, empezar, enviar*, escalar*, escribir*, examinar*, "
        "explorar*, generar*, gestionar*, guardar*, hacer*, identificar*, iniciar*, instalar*, intentar*, "
        "investigar*, leer*, listar*, llamar*, localizar*, mirar*, modificar*, obtener*, probar*, proceder, "
        "procesar*, realizar*, recuperar*, registrar*, reintentar*, reservar*, revisar*, tramitar*, "
        "transferir*, usar*, utilizar*, validar*, ver, verificar*, volver a"
    ),
    fillers="ahora, primero, también, rápidamente",
    hints=(
        "^buscando, ^comprobando, ^consultando, ^creando, ^ejecutando, ^leyendo, ^procesando, ^reintentando, "
        "^revisando, ^verificando, estoy buscando, estoy consultando, estoy revisando, estoy verificando"
    ),
    now="^ahora, ahora$, ahora mismo, de inmediato, enseguida",
    colon_means_intent="^ahora, ^primero, ^a continuación, ^luego",
    colon_means_answer="aquí está*, aquí tiene*, en resumen, el resultado es, ^la respuesta, explicar*",
    exceptions=(
        "no voy a, no vamos a, no necesito, no debo, no procederé, no intentaré, no realizaré, no cancelaré, "
        "no usaré, nunca, siempre, lo posible, necesito verificar tu identidad, "
        "necesito verificar su identidad"
    ),
    conditions=(
        "^si, ^cuando, mañana, en cuanto, una vez que, tan pronto, si lo desea*, si quiere*, si me, "
        "la próxima vez, en el futuro, más tarde, a partir de ahora"
    ),
    asides=("^esto me, ^esto nos, ^esto puede, tu paciencia, su paciencia, dame un momento, deme un momento"),
    handovers=(
        "avísame, avíseme, házmelo saber, hágamelo saber, podrías, podría indicar*, podría proporcionar*, "
        "me podría, puedes darme, te gustaría, le gustaría, ^deseas, ^desea, ^quieres, ^dime, ^dígame, "
        "^dame, indícame, indíqueme, envíame, proporcióname, confírmame, por favor proporcion*, "
        "por favor confirm*, necesito que, necesito tu, necesito su, necesito saber, no dudes, no dude, "
        "algo más"
    ),
)

FRENCH = IntentCues(
    "fr",
    announcements=(
        "^un instant, ^un moment, veuillez patienter, ^je vérifie, ^je regarde, ^je cherche, ^je lance, "
        "^je consulte, je m'en occupe, ^vérifions, ^regardons, ^cherchons, ^lançons, ^voyons ce, ^voyons si, "
        "^voyons voir, ^commençons par, ^examinons, ^lisons, ^essayons"
    ),
    openers=(
        "je vais, nous allons, on va, laissez-moi, laisse-moi, permettez-moi de, permettez-moi d', je dois, "
        "il faut que je, je commence par"
    ),
    actions=(
        "ajouter, analyser, annuler, appeler, appliquer, calculer, charger, chercher, commencer, comparer, "
        "consulter, corriger, créer, effectuer, enregistrer, envoyer, essayer, examiner, exécuter, explorer, "
        "écrire, générer, inspecter, installer, interroger, jeter, lancer, lire, lister, localiser, mettre, "
        "modifier, ouvrir, parcourir, procéder, rechercher, regarder, relancer, remplacer, récupérer, "
        "réessayer, réserver, supprimer, tester, télécharger, transférer, trouver, utiliser, vérifie*, voir"
    ),
    fillers=(
        "maintenant, d'abord, ensuite, aussi, également, donc, rapidement, tout de suite, vous, te, le, la, "
        "les, l', de ce pas, immédiatement, simplement"
    ),
    hints="^je lis, ^j'ouvre, ^j'exécute, ^je corrige, ^je récupère, ^je crée, ^je mets à jour",
    now="^maintenant, maintenant$, tout de suite, immédiatement",
    colon_means_intent="^maintenant, ^ensuite, ^d'abord",
    colon_means_answer="voici, en résumé, ^la réponse, expliquer",
    exceptions="ne, jamais, toujours, de mon mieux, souvent",
    conditions=(
        "^si, ^quand, demain, ^lorsque, dès que, une fois que, si vous le souhaitez, si vous voulez, "
        "si tu veux, la prochaine fois, à l'avenir, plus tard, désormais"
    ),
    asides="^cela va, ^cela permettra, ^cela peut, votre patience",
    handovers=(
        "n'hésite*, dites-moi, dis-moi, faites-moi savoir, pouvez-vous, pourriez-vous, peux-tu, "
        "voulez-vous, souhaitez-vous, veux-tu, donnez-moi, envoyez-moi, veuillez me, veuillez fournir, "
        "veuillez confirmer, besoin de votre, autre chose"
    ),
)

GERMAN = IntentCues(
    "de",
    announcements=(
        "^einen moment, ^einen augenblick, ^moment bitte, ich prüfe, ich überprüfe, ich schaue, ich suche, "
        "prüfe ich, überprüfe ich, schaue ich, suche ich, ich sehe nach, ich sehe mir, ich kümmere mich, "
        "^schauen wir, ich sehe kurz, ich sehe mal, ich sehe gleich, ^ich öffne, ^ich lese die, "
        "^ich lese den, ^ich lese das"
    ),
    openers=(
        "ich werde, werde ich, lass mich, lassen sie mich, lass uns, lassen sie uns, ich muss, muss ich"
    ),
    actions=(
        "abfragen, abrufen, aktualisieren, analysieren, anlegen, anpassen, anschauen, ansehen, auflisten, "
        "aufrufen, ausführen, auslesen, ändern, beheben, berechnen, buchen, durchsuchen, einlesen, "
        "ermitteln, ersetzen, erstellen, herausfinden, herunterladen, hinzufügen, installieren, "
        "kontrollieren, korrigieren, laden, lesen, löschen, nachschauen, nachsehen, öffnen, prüfen, schauen, "
        "schreiben, senden, speichern, starten, stornieren, suchen, testen, umbuchen, untersuchen, "
        "überprüfen, vergleichen, versuchen, weiterleiten"
    ),
    hints=(
        "ich lese, lese ich, ich öffne, öffne ich, ich führe, führe ich, ich erstelle, erstelle ich, "
        "ich aktualisiere, aktualisiere ich, ich starte, starte ich, ich rufe, rufe ich"
    ),
    now="jetzt, nun, sofort, zuerst, zunächst, als nächstes",
    colon_means_intent="^jetzt, ^nun, ^zuerst, ^als nächstes",
    colon_means_answer="hier ist, hier sind, zusammenfass*, ^die antwort, erklären",
    exceptions=(
        "nicht, kein*, nie, niemals, immer, ich gerne, ich gern, schaue gern*, prüfe gern*, suche gern*, "
        "werde gern*, das gern*"
    ),
    conditions=(
        "^wenn, ^falls, ab jetzt, ab sofort, sobald, morgen, später, künftig, in zukunft, nächste mal, "
        "nächsten mal, bei bedarf, wenn sie möchten, wenn du möchtest, wenn du willst"
    ),
    asides="^das dauert, ^das kann, ihre geduld, deine geduld",
    handovers=(
        "bescheid, mich wissen, können sie, könnten sie, kannst du, möchten sie, möchtest du, soll ich, "
        "bitte geben, bitte nennen, bitte teilen, bitte bestätig*, sagen sie mir, sag mir, "
        "ich brauche ihre, ich benötige ihre"
    ),
    free_word_order=True,
)

PORTUGUESE = IntentCues(
    "pt",
    announcements=(
        "^um momento, ^só um momento, ^um instante, aguarde um momento, aguarde enquanto, verificarei, "
        "buscarei, consultarei, criarei, executarei, tentarei, lerei, ^estou verificando, ^estou buscando, "
        "^estou consultando, ^estou procurando, ^estou a verificar"
    ),
    openers="vou, irei, vamos, deixe-me, deixa-me, deixa eu, permita-me, preciso, tenho que, tenho de",
    actions=(
        "abrir, acessar, adicionar, alterar, analisar, aplicar, atualizar, averiguar, baixar, buscar, "
        "calcular, cancelar, carregar, chamar, checar, começar, comparar, conferir, consultar, corrigir, "
        "criar, dar uma olhada, editar, encaminhar, enviar, escrever, examinar, executar, explorar, fazer, "
        "gerar, instalar, investigar, ler, listar, localizar, modificar, obter, olhar, pesquisar, processar, "
        "procurar, prosseguir, recuperar, registrar, remover, reservar, revisar, rodar, salvar, tentar, "
        "testar, transferir, usar, validar, ver, verificar, verificá*"
    ),
    fillers="agora, primeiro, também, rapidamente, já, te, lhe",
    hints="^procurando, ^pesquisando, ^executando, ^lendo, ^verificando",
    now="^agora, agora$, agora mesmo, imediatamente",
    colon_means_intent="^agora, ^primeiro, ^em seguida",
    colon_means_answer="aqui está, aqui estão, em resumo, ^a resposta, explicar",
    exceptions="não vou, não irei, não vamos, não preciso, nunca, sempre, o possível, meu melhor",
    conditions=(
        "^se, ^quando, ^caso, assim que, se quiser, se você quiser, amanhã, mais tarde, próxima vez, "
        "no futuro"
    ),
    asides="^isso vai, ^isso pode, sua paciência",
    handovers=(
        "me avise, avise-me, me diga, diga-me, me informe, informe-me, você pode me, poderia, gostaria que, "
        "você gostaria, por favor informe, por favor confirme, preciso que, preciso do seu, preciso da sua, "
        "não hesite, mais alguma coisa"
    ),
)

CHINESE = IntentCues(
    "zh",
    announcements=(
        "请稍等, 请稍候, 稍等一下, 請稍等, 請稍候, 正在为您, 正在为你, 请稍后$, ^接下来运行, ^接下来检查, "
        "^接下来修改"
    ),
    openers=(
        "让我, 讓我, 我来, 我來, 我将, 我將, 我先, 我现在, 我現在, 我需要, 我马上, 我这就, 我去, 我正在, "
        "我会, 我會, 接下来我, 现在我, 我帮你, 我帮您"
    ),
    actions=(
        "查, 看看, 看一下, 搜索, 搜尋, 读取, 讀取, 阅读, 运行, 執行, 执行, 创建, 建立, 修改, 修复, 更新, "
        "获取, 调用, 使用, 尝试, 试试, 分析, 计算, 写入, 编写, 生成, 添加, 删除, 打开, 确认, 验证, 测试, "
        "安装, 保存, 下载, 处理, 找, 列出, 浏览, 核实, 取消, 预订, 发送, 提交, 转接"
    ),
    now="现在, 現在, 马上, 立即, 这就",
    colon_means_intent="^现在, ^接下来, ^首先",
    colon_means_answer="如下, 以下是, 总结, 答案是, 解释",
    exceptions=(
        "这让我, 這讓我, 不会, 不會, 不能, 无法, 無法, 已经, 已經, 已为, 随时, 尽力, 找到了, 查到了, 看到, "
        "我来自"
    ),
    conditions="^如果, ^若, ^一旦, ^等您, ^等你, 确认后, 提供后, 以后, 下次, 稍后我, 稍后会, 稍后再, 稍后为",
    asides="^这可能需要, 耐心等待",
    handovers="告诉我, 告訴我, 让我知道, 请提供, 請提供, 请确认, 请问, 需要您, 需要你, 是否需要",
    free_word_order=True,
)

JAPANESE = IntentCues(
    "ja",
    announcements=(
        "お待ちください, てみます, てみましょう, でみます, ていきます, 確認します, 確認いたします, "
        "確認しましょう, 確認させていただきます, 調べます, お調べします, お調べいたします, 調査します, "
        "検索します, 検索いたします, 探します, 調べてきます, 確認してきます, 調べましょう, "
        "ファイルを読み込みます, ファイルを開きます"
    ),
    hints=(
        "実行します, 作成します, 修正します, 更新します, 取得します, 追加します, 削除します, 読みます, "
        "読み込みます, 開きます, 確認中, 検索中, 実行中"
    ),
    now="^今から, ^これから, ^まず, ^次に, ^では, ^それでは, ^続いて, 早速, すぐに, ただいま",
    colon_means_intent="^次に, ^まず",
    colon_means_answer="以下, 次のとおり, 次の通り, 結果は, まとめ, 説明",
    exceptions=(
        "関数は, メソッドは, コードは, コマンドは, スクリプトは, ツールは, クラスは, 担当者が, ますと, "
        "プログラムは, 日ほどお待ち, 日お待ち, 到着まで"
    ),
    conditions="いただければ, いただけたら, 場合は, 次第, 必要であれば, 必要なら, 次回, 今後, 後ほど",
    handovers=(
        "教えてください, お知らせください, ご連絡ください, お申し付けください, ますか, ですか, でしょうか, "
        "ましょうか"
    ),
)

SHIPPED = (ENGLISH, SPANISH, FRENCH, GERMAN, PORTUGUESE, CHINESE, JAPANESE)
