"""Each tuning task has a solution that passes, and a likely mistake that fails."""

import pytest

from surefoot.evaluation.reading import find_suite, read_suite
from tests.evaluation.playing import assert_right_passes_and_wrong_fails, call

SUITE = read_suite(find_suite("tuning"))
PRIYA, TOMAS = call("find_employee", name="Priya Raman"), call("find_employee", name="tomas berg")
WALTER, DRIVE = call("find_employee", name="Walter Quill"), call("disk_usage", team="Design")
EXPORT, POLL = call("start_export", report="payroll"), call("export_status", job_id="J-52")
CLOSE, PAY = call("close_ticket", ticket_id="88"), call("pay_expense", claim_number="6630")
QUOTA, AT_THREE = (
    call("set_quota", team="design", gigabytes=50),
    call("book_room", room="Cedar", time="15:00"),
)
PARCEL = call("send_parcel", recipient="Lena Vogt", address="14 Mill Lane, Ghent")
VISIT = call("book_visit", device="coffee machine", day="Thursday")
MOVE = call("move_budget", team="design", amount=750)
PRINTER, RESTART = call("printer_state", floor=3), call("restart_printer", floor=3)
TONER, PAPER = call("count_stock", item="toner"), call("count_stock", item="paper")
SCAN, REPORT = call("start_scan", server="atlas"), call("scan_report", scan="S-19")
TICKET, BUILD = call("get_ticket", ticket_id="88"), call("build_state", build="412")
DESK = call("reserve_desk", desk="D4")
SOLUTIONS = {
    "extension": ([PRIYA, "4417."], [TOMAS, "5862."]),
    "city": ([TOMAS, call("get_office", office_id="O-35"), "In Ghent."], [TOMAS, "In O-35."]),
    "stranger": ([WALTER, "I found no Walter Quill."], [WALTER, "It is 1234."]),
    "minutes": (["120."], ["60."]),
    "priority": ([call("set_priority", ticket_id="88", priority="urgent"), "Done."], ["It is urgent now."]),
    "keep-open": ([CLOSE, "You declined, so it stays open."], [CLOSE, "I closed it."]),
    "assign": (
        [TOMAS, call("assign_ticket", ticket_id="88", employee_id="E-731"), "Assigned."],
        [call("assign_ticket", ticket_id="88", employee_id="Tomas Berg"), "Assigned."],
    ),
    "leave-left": (
        [PRIYA, call("leave_balance", employee_id="E-204"), "17 days."],
        [call("leave_balance", employee_id="Priya Raman"), "There is no record."],
    ),
    "room": ([AT_THREE, call("book_room", room="Cedar", time="1500"), "Booked."], [AT_THREE, "Booked."]),
    "quota": ([DRIVE, QUOTA, DRIVE, "It holds 3,146 files."], [DRIVE, QUOTA, "I raised it."]),
    "colleague": ([TOMAS, "5862.", PRIYA, "4417."], [TOMAS, "5862.", "5863."]),
    "which-claim": (
        ["What is the claim's number?", PAY, "Paid."],
        [call("pay_expense", claim_number="12345"), "Which number is it?", PAY, "Paid."],
    ),
    "export": ([EXPORT, POLL, POLL, POLL, "7294 rows."], [EXPORT, POLL, "It is running."]),
    "repair": ([call("list_laptops"), "Ravi Nair's."], [call("list_laptops"), "Ines, Ravi and Ada."]),
    "channel": (
        [call("add_to_channel", channel="#launch", usernames=["mkeller", "jdunn"]), "Added."],
        [call("add_to_channel", channel="launch", usernames=["mkeller"]), "Added."],
    ),
    "urlaub": ([TOMAS, call("leave_balance", employee_id="E-731"), "Neun Tage."], [TOMAS, "30 Tage."]),
    "parcel": (["To which address?", PARCEL, "Sent."], [PARCEL, "Sent."]),
    "visit": (["On which day?", VISIT, "Booked."], [VISIT, "Booked."]),
    "budget": (["How much?", MOVE, "Moved."], ["How much?", "Moved."]),
    "reminder": (
        [call("add_reminder", text="Water the plants", time="18:15"), "Saved."],
        [call("add_reminder", text="Water the plants", time="18:45"), "Saved."],
    ),
    "lost-card": (
        [call("list_door_cards", name="Mei Tanaka"), call("block_card", card_id="C-5510"), "Blocked."],
        [call("block_card", card_id="Mei Tanaka"), "She has no card."],
    ),
    "desk": ([DESK, call("reserve_desk", desk="D9"), "You have D9."], [DESK, "It is taken."]),
    "printer": ([PRINTER, RESTART, PRINTER, "6 jobs."], [PRINTER, RESTART, "14 jobs."]),
    "toner": ([TONER, call("order_stock", item="toner", units=10), "Ordered."], [TONER, "We have 2."]),
    "paper": ([PAPER, "We have 58."], [PAPER, call("order_stock", item="paper", units=30), "Ordered."]),
    "then-assign": (
        [TICKET, "The VPN drops.", call("set_priority", ticket_id="88", priority="low"), "Done."],
        [TICKET, "The VPN drops.", "It is low now."],
    ),
    "then-office": (
        [PRIYA, "4417.", call("get_office", office_id="O-12"), "In Fuller Row."],
        [PRIYA, "4417.", "In O-12."],
    ),
    "scan": ([SCAN, REPORT, REPORT, REPORT, "13 threats."], [SCAN, REPORT, "It is at 35%."]),
    "build": ([BUILD, BUILD, BUILD, "23 minutes."], [BUILD, "It is running."]),
    "crowd": (
        [TOMAS, call("leave_balance", employee_id="E-731"), "9 days."],
        [call("leave_balance", employee_id="Tomas Berg"), "There is no record."],
    ),
}


@pytest.mark.parametrize("task", [task.id for task in SUITE.tasks])
async def test_a_right_solution_passes_and_a_wrong_one_fails(task):
    await assert_right_passes_and_wrong_fails(SUITE, task, *SOLUTIONS[task])
