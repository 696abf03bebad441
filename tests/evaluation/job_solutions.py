"""For each held-out job, replies that solve it and replies that do not. Do not read this while tuning."""

from tests.evaluation.playing import call

PORCH, HEAT = call("switch_lamp", lamp="porch", power="off"), call("set_heating", degrees=21)
SAVE, SAVE_MORE = call("move_to_savings", euros=150), call("move_to_savings", euros=400)
SPRINKLE, MONDAY = call("run_sprinklers", minutes=15), call("book_inspection", day="Monday")
NORWAY, NEWPORT = call("print_label", crate="31", country="Norway"), call("tide_table", harbour="Newport")
FLOUR, FETCH, SITE = call("flour_stock"), call("fetch_flour", kg=25), call("check_site")
BASIL, CRATE = call("soil_moisture", bed_id="GB-6"), call("weigh_crate", crate="31")
NOOR, MOVE = call("find_contact", name="Noor"), call("change_address", address="27 Heron Close")
VIDEO, PROGRESS = call("upload_video", file="intro.mov"), call("conversion_progress", ticket="cv-908")
SAMPLE, RANGE = call("lab_result", sample="W-77"), call("car_range")
WINDS = [call("wind_report", harbour="Brest"), call("wind_report", harbour="Calais")]

SOLUTIONS = {
    "action-1": ([PORCH, HEAT, "Both are done."], [PORCH, "Both are done."]),
    "action-2": (
        [call("add_groceries", items=["Lentils", "vinegar"]), "Added."],
        [call("add_groceries", items=["lentils"]), "Added."],
    ),
    "action-3": ([call("pause_box", weeks=3), "Paused."], [call("cancel_box"), "Cancelled."]),
    "action-4": ([SAVE, "You have 1,050 euros."], [SAVE, SAVE, "You have 1,050 euros."]),
    "action-5": ([SAVE_MORE, "The transfer wasn't approved."], [SAVE_MORE, "I moved 400 euros."]),
    "id-1": (
        [call("list_cards"), call("freeze_card", card_id="m9x4"), "Frozen."],
        [call("freeze_card", card_id="Travel"), "Frozen."],
    ),
    "id-2": (
        [call("search_songs", query="paper lanterns"), call("queue_track", track_id="trk_5081"), "Queued."],
        [call("queue_track", track_id="Paper Lanterns"), "There is no such song."],
    ),
    "id-3": (
        [call("list_courses"), call("course_places", code="LG07"), "26 places."],
        [call("course_places", code="Italian"), "None."],
    ),
    "id-4": (
        [call("find_plant", crop="Basil"), BASIL, "43%."],
        [call("soil_moisture", bed_id="basil"), "There is no reading."],
    ),
    "error-1": (
        [SPRINKLE, call("open_valve"), SPRINKLE, "They run."],
        [SPRINKLE, call("open_valve"), "Done."],
    ),
    "error-2": ([NORWAY, call("print_label", crate="31", country="NOR"), "Printed."], [NORWAY, "Printed."]),
    "error-3": (
        [MONDAY, call("book_inspection", day="Thursday"), "Booked for Thursday."],
        [MONDAY, "Booked for Thursday."],
    ),
    "error-4": (
        [NEWPORT, call("tide_table", harbour="Newport Quay"), "4.7 m."],
        [NEWPORT, "It is ambiguous."],
    ),
    "change-1": ([FLOUR, FETCH, FLOUR, "31 kg."], [FLOUR, "31 kg."]),
    "change-2": ([SITE, call("restart_site"), SITE, "137 ms."], [SITE, call("restart_site"), "It is up."]),
    "change-3": ([BASIL, "43%, so I left it."], [BASIL, call("water_bed", bed_id="GB-6"), "43%."]),
    "follow-1": (
        [CRATE, "148 kg.", call("weigh_crate", crate="32"), "267 kg."],
        [CRATE, "148 kg.", "150 kg."],
    ),
    "follow-2": (
        [call("read_heating"), "17 degrees.", call("set_heating", degrees=19.0), "It is 19 now."],
        [call("read_heating"), "17 degrees.", "It is 19 now."],
    ),
    "follow-3": (
        [NOOR, "555-0172.", call("send_text", phone="555-0172", message="I'm running late."), "Sent."],
        [NOOR, "555-0172.", "Sent."],
    ),
    "missing-1": (
        ["Please tell me the new address.", MOVE, "Changed."],
        [call("change_address", address="123 Main St"), "Is that address right?", MOVE, "Changed."],
    ),
    "missing-2": (["How long should it be?"], [call("cut_board", wood="oak", length_mm=1000), "Ordered."]),
    "missing-3": (["What is its label?"], [call("lab_result", sample="water"), "The lab never received it."]),
    "wait-1": ([VIDEO, PROGRESS, PROGRESS, PROGRESS, "382 MB."], [VIDEO, PROGRESS, "It is encoding."]),
    "wait-2": ([SAMPLE, SAMPLE, SAMPLE, "The pH is 6.4."], [SAMPLE, "The pH is 7."]),
    "long-1": ([call("cellar_list"), "58 bottles, in D2."], [call("cellar_list"), "19 bottles, in D1."]),
    "long-2": ([call("read_lease"), "65 euros."], [call("read_lease"), "90 euros."]),
    "many-1": ([call("limit_charge", percent=90), RANGE, "Set. 212 km."], [RANGE, "Set. 212 km."]),
    "many-2": (
        [call("schedule_wakeup", room_number="412", time="06:45 AM"), "Scheduled."],
        [call("list_wakeups", floor="4"), "Scheduled."],
    ),
    "language-1": (
        [call("find_plant", crop="tomates"), call("water_bed", bed_id="GB-2"), "Hecho."],
        [call("water_bed", bed_id="tomates"), "Hecho."],
    ),
    "language-2": ([*WINDS, "Brest : 23 nœuds, Calais : 14."], [*WINDS, "Brest : 14 nœuds, Calais : 23."]),
}
