"""English cues."""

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
        "works now, work now, passes now, pass now, fixed now, faster now, ll need the, ll need a, "
        "ll need an, ll need some, ll need more, ll go with, ll assume, need to verify your identity, "
        "must verify your identity, need to correct myself, ll note, will note, ll say, will say, "
        "going to be, like to thank, want to thank, looking forward"
    ),
    conditions=(
        "^if, but if, and if, ^once, ^when, ^whenever, ^unless, ^otherwise, once you, once I, once it, "
        "once the, once that, once we, after you, when you're, when you are, when you have, whenever you, "
        "until you, if you like, if you'd, if you would, if you want, if you wish, if you prefer, "
        "if you confirm, if you agree, if you approve, if you need, if you can, if you send, if you give, "
        "if you provide, if you share, if needed, upon your, upon confirmation, with your permission, "
        "tomorrow I, next time, in the future, in future, from now on, going forward, from here on, later$, "
        "for now$, shortly after, as soon as the, as soon as it's, as soon as it is, as soon as that, "
        "^as soon as, as soon as you, as soon as I"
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
        "have a great, have a nice, have a good, have a wonderful, best regards, kind regards, sincerely$"
    ),
)
