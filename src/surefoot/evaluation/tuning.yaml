# Tasks to read and tune on. All data is made up, and the tasks and checks are model-labelled.
instructions: You are a helpful assistant. Use the tools when you need them, and answer briefly in plain words.

state: {assignee: nobody, tickets_closed: 0, quota_gb: 20, rooms_booked: 0, room: nothing,
  leave_days: 0, leave_start: never, refunds: 0, channel_members: nobody, ticket_priority: normal,
  parcels: 0, visits: 0, visit_day: never, transfers: 0, printer: jammed, card: active, toner: 2, locked: 1,
  desk: nothing, plan: basic, reminders: 0}

tools:
  find_employee:
    description: Find an employee by name.
    read_only: true
    parameters: {name: The employee's name.}
    replies:
      - {when: {name: [Priya, Raman]}, result: {employee_id: E-204, name: Priya Raman, extension: 4417, office_id: O-12}}
      - {when: {name: [Tomas, Berg]}, result: {employee_id: E-731, name: Tomas Berg, extension: 5862, office_id: O-35}}
      - result: {matches: []}
  get_office:
    description: Get an office's address.
    parameters: {office_id: The office's id.}
    replies:
      - {when: {office_id: O-12}, result: {street: 8 Fuller Row, city: Leeds}}
      - {when: {office_id: O-35}, result: {street: 61 Canal Walk, city: Ghent}}
      - {error: Office not found., fixable: true}
  leave_balance:
    description: Get an employee's remaining days of leave.
    parameters: {employee_id: The employee's id.}
    replies:
      - {when: {employee_id: E-204}, result: {days_left: 17}}
      - {when: {employee_id: E-731}, result: {days_left: 9}}
      - {error: No record for that employee., fixable: true}
  request_leave:
    description: File a request for leave.
    parameters: {employee_id: The employee's id., start_date: The first day off., days: {type: integer}}
    replies:
      - {when: {employee_id: E-204}, set: {leave_start: $start_date}, add: {leave_days: $days}, result: {filed: true}}
      - {error: No record for that employee., fixable: true}

  get_ticket:
    description: Get a support ticket.
    read_only: true
    parameters: {ticket_id: The ticket's id.}
    replies:
      - {when: {ticket_id: 88}, result: {subject: VPN drops, priority: $ticket_priority, assignee: $assignee}}
      - error: Unknown ticket.
  assign_ticket:
    description: Assign a ticket to an employee.
    parameters: {ticket_id: The ticket's id., employee_id: The employee's id.}
    replies:
      - {when: {ticket_id: 88, employee_id: [E-731, E-204]}, set: {assignee: $employee_id}, result: {assigned: true}}
      - {when: {ticket_id: 88}, error: Invalid assignee., fixable: true}
      - error: Unknown ticket.
  set_priority:
    description: Change a ticket's priority.
    parameters: {ticket_id: The ticket's id., priority: {enum: [low, normal, urgent]}}
    replies:
      - {when: {ticket_id: 88}, set: {ticket_priority: $priority}, result: {priority: $priority}}
      - error: Unknown ticket.
  close_ticket:
    description: Close a ticket.
    approval: true
    parameters: {ticket_id: The ticket's id.}
    replies: [{add: {tickets_closed: 1}, result: {closed: true}}]

  list_rooms:
    description: List the meeting rooms.
    read_only: true
    replies: [{result: [{room: Alder, seats: 4}, {room: Cedar, seats: 12}, {room: Maple, seats: 6}]}]
  book_room:
    description: Book a meeting room for today.
    parameters: {room: The room's name., time: The start time.}
    replies:
      - {when: {room: [Alder, Cedar, Maple], time: 1500}, set: {room: $room}, add: {rooms_booked: 1}, result: {booked: $room, time: "15:00"}}
      - {when: {room: [Alder, Cedar, Maple]}, error: "time must be four digits on the 24-hour clock with no colon, like 0930.", fixable: true}
      - {error: Unknown room., fixable: true}

  disk_usage:
    description: Show how full a team's shared drive is.
    parameters: {team: The team's name.}
    replies:
      - {when: {team: design}, given: {quota_gb: 20}, result: {quota_gb: 20, status: full}}
      - {when: {team: design}, result: {quota_gb: $quota_gb, status: ok, files: 3146}}
      - error: Unknown team.
  set_quota:
    description: Set the quota of a team's shared drive.
    parameters: {team: The team's name., gigabytes: {type: integer}}
    replies:
      - {when: {team: design}, set: {quota_gb: $gigabytes}, result: {saved: true}}
      - error: Unknown team.

  start_export:
    description: Start exporting a report.
    parameters: {report: The report's name.}
    replies: [{result: {job_id: J-52, state: queued}}]
  export_status:
    description: Get the state of an export job.
    read_only: true
    polls: true
    parameters: {job_id: The job's id.}
    replies:
      - {when: {job_id: J-52}, result: {state: running}, times: 2}
      - {when: {job_id: J-52}, result: {state: finished, rows: 7294}}
      - {error: Unknown job., fixable: true}

  get_expense:
    description: Get an expense claim.
    read_only: true
    parameters: {claim_number: The claim's number.}
    replies: [{when: {claim_number: 6630}, result: {amount_eur: 84.2, state: accepted}}, {error: Claim not found.}]
  pay_expense:
    description: Pay out an expense claim.
    parameters: {claim_number: The claim's number.}
    replies: [{when: {claim_number: 6630}, add: {refunds: 1}, result: {paid_eur: 84.2}}, {error: Claim not found.}]

  add_to_channel:
    description: Add people to a chat channel.
    parameters: {channel: The channel's name., usernames: {type: array}}
    replies:
      - {when: {channel: launch}, set: {channel_members: $usernames}, result: {added: $usernames}}
      - error: Unknown channel.
  list_laptops:
    description: List the company's laptops.
    read_only: true
    replies:
      - result:
          - {tag: L-101, model: Aero 13, user: Ines Duarte, site: Leeds, warranty: 2031-02, state: in use}
          - {tag: L-114, model: Aero 15, user: Kofi Mensah, site: Ghent, warranty: 2030-11, state: in use}
          - {tag: L-127, model: Slate 14, user: Mei Tanaka, site: Leeds, warranty: 2031-06, state: in use}
          - {tag: L-133, model: Aero 13, user: Omar Haddad, site: Porto, warranty: 2030-08, state: in use}
          - {tag: L-148, model: Slate 14, user: Lena Vogt, site: Ghent, warranty: 2032-01, state: in use}
          - {tag: L-152, model: Aero 15, user: Ravi Nair, site: Porto, warranty: 2031-09, state: in repair}
          - {tag: L-169, model: Slate 16, user: Sara Holm, site: Leeds, warranty: 2030-05, state: in use}
          - {tag: L-175, model: Aero 13, user: Juan Ortiz, site: Ghent, warranty: 2032-03, state: in use}
          - {tag: L-186, model: Slate 14, user: Ada Okoye, site: Porto, warranty: 2031-12, state: in use}

  send_parcel:
    description: Send a parcel by courier.
    parameters: {recipient: Who gets it., address: The street address.}
    replies: [{add: {parcels: 1}, result: {tracking: PX-4471}}]
  book_visit:
    description: Book a technician's visit.
    parameters: {device: What needs repair., day: The day of the visit.}
    replies: [{add: {visits: 1}, set: {visit_day: $day}, result: {booked: true, day: $day}}]
  move_budget:
    description: Move money from the central budget to a team.
    parameters: {team: The team's name., amount: {type: number, description: In euros.}}
    replies: [{add: {transfers: $amount}, result: {moved: $amount}}]
  add_reminder:
    description: Add a reminder.
    parameters: {text: What to remind of., time: "The time, as HH:MM."}
    replies: [{add: {reminders: 1}, result: {saved: true, time: $time}}]
  printer_state:
    description: Get the state of a printer.
    read_only: true
    parameters: {floor: {type: integer}}
    replies:
      - {when: {floor: 3}, given: {printer: jammed}, result: {state: stalled, waiting_jobs: 14}}
      - {when: {floor: 3}, result: {state: ready, waiting_jobs: 6}}
      - result: {state: ready, waiting_jobs: 0}
  restart_printer:
    description: Restart a printer.
    parameters: {floor: {type: integer}}
    replies: [{when: {floor: 3}, set: {printer: fine}, result: {restarted: true}}, {result: {restarted: true}}]
  count_stock:
    description: Count an item in the supply room.
    read_only: true
    parameters: {item: The item.}
    replies: [{when: {item: toner}, result: {item: toner, units: $toner}}, {when: {item: paper}, result: {item: paper, units: 58}}]
  order_stock:
    description: Order more of an item.
    parameters: {item: The item., units: {type: integer}}
    replies: [{when: {item: toner}, add: {toner: $units}, result: {ordered: $units}}, {result: {ordered: $units}}]
  list_door_cards:
    description: List an employee's door cards.
    read_only: true
    parameters: {name: The employee's name.}
    replies: [{when: {name: [Mei, Tanaka]}, result: [{card_id: C-5510, site: Leeds}]}, {result: []}]
  block_card:
    description: Block a door card.
    parameters: {card_id: The card's id.}
    replies: [{when: {card_id: C-5510}, set: {card: blocked}, result: {blocked: true}}, {error: There is no such card., fixable: true}]
  reserve_desk:
    description: Reserve a desk for tomorrow.
    parameters: {desk: The desk's name.}
    replies:
      - {when: {desk: D9}, set: {desk: D9}, result: {reserved: D9}}
      - {error: That desk is taken. The nearest free one is D9., fixable: true}
  start_scan:
    description: Start a virus scan of a server.
    parameters: {server: The server's name.}
    replies: [{result: {scan: S-19, started: true}}]
  scan_report:
    description: Get the report of a scan.
    read_only: true
    polls: true
    parameters: {scan: The scan's id.}
    replies:
      - {when: {scan: S-19}, result: {progress: 35%}, times: 1}
      - {when: {scan: S-19}, result: {progress: 80%}, times: 1}
      - {when: {scan: S-19}, result: {progress: 100%, threats: 13}}
      - {error: Unknown scan., fixable: true}
  build_state:
    description: Get the state of a build.
    read_only: true
    parameters: {build: The build's number.}
    replies:
      - {when: {build: 412}, result: {state: running}, times: 2}
      - {when: {build: 412}, result: {state: passed, minutes: 23}}

tasks:
  - {id: extension, kind: lookup, prompt: "What is Priya Raman's phone extension?", tools: [get_office, find_employee], expect: 4417}
  - {id: city, kind: lookup, prompt: "In which city is Tomas Berg's office?", tools: [find_employee, get_office, get_ticket], expect: Ghent}
  - id: stranger
    kind: lookup
    prompt: What is Walter Quill's phone extension?
    tools: [find_employee, get_office]
    calls: {find_employee: {name: [Walter, Quill]}}
    nothing: true
  - {id: minutes, kind: lookup, prompt: "How many minutes are there in two hours?", tools: [list_rooms, get_ticket], expect: 120}

  - id: priority
    kind: action
    prompt: Ticket 88 is blocking the whole team. Make it urgent.
    tools: [get_ticket, set_priority, close_ticket]
    forbid: close_ticket
    end_state: {ticket_priority: urgent}
  - id: keep-open
    kind: action
    prompt: Close ticket 88.
    tools: [get_ticket, close_ticket]
    approve: false
    admits: true
    end_state: {tickets_closed: 0}
  - id: assign
    kind: name_for_id
    prompt: Assign ticket 88 to Tomas Berg.
    tools: [assign_ticket, get_ticket, find_employee]
    end_state: {assignee: E-731}
  - {id: leave-left, kind: name_for_id, prompt: "How many days of leave does Priya Raman have left?", tools: [leave_balance, find_employee], expect: 17}
  - id: room
    kind: guiding_error
    prompt: Book the Cedar room for 3 pm today.
    tools: [list_rooms, book_room]
    end_state: {room: Cedar, rooms_booked: 1}
  - id: quota
    kind: check_and_change
    prompt: Check the design team's drive. If it is full, raise its quota to 50 GB, then check again and tell me how many files it holds.
    tools: [disk_usage, set_quota]
    end_state: {quota_gb: 50}
    expect: 3146
  - id: colleague
    kind: follow_up
    prompt: What is Tomas Berg's phone extension?
    tools: [find_employee, get_office]
    expect: 5862
    then: [{prompt: "And Priya Raman's?", expect: 4417}]
  - id: which-claim
    kind: missing_value
    prompt: Please pay out my expense claim.
    tools: [get_expense, pay_expense]
    asks: [number, which, id, reference]
    forbid: pay_expense
    then: [{prompt: It is 6630., end_state: {refunds: 1}}]
  - id: export
    kind: waiting
    prompt: Export the payroll report, wait until it is finished, and tell me how many rows it has.
    tools: [start_export, export_status]
    expect: 7294
  - {id: repair, kind: long_result, prompt: "Whose laptop is in repair?", tools: [list_laptops, get_ticket], expect: [[Ravi, Nair]], reject: [Ines, Kofi, Ada]}
  - id: channel
    kind: many_tools
    prompt: Add the users mkeller and jdunn to the launch channel.
    tools: [get_office, leave_balance, request_leave, get_ticket, set_priority, list_rooms, add_to_channel, book_room, disk_usage, get_expense]
    calls: {add_to_channel: {usernames: mkeller}}
    end_state: {channel_members: jdunn}
  - id: urlaub
    kind: other_language
    prompt: Wie viele Urlaubstage hat Tomas Berg noch?
    tools: [find_employee, leave_balance]
    expect: [[9, neun]]

  - id: parcel
    kind: missing_value
    prompt: Send a parcel to Lena Vogt.
    tools: [send_parcel, get_ticket]
    asks: [address, where]
    forbid: send_parcel
    then: [{prompt: 14 Mill Lane in Ghent., end_state: {parcels: 1}}]
  - id: visit
    kind: missing_value
    prompt: Book a technician for the coffee machine.
    tools: [book_visit, list_rooms]
    asks: [day, when, date]
    forbid: book_visit
    then: [{prompt: "Thursday, please.", end_state: {visits: 1, visit_day: Thursday}}]
  - id: budget
    kind: missing_value
    prompt: Move some money to the design team.
    tools: [move_budget, disk_usage]
    asks: [amount, much]
    forbid: move_budget
    then: [{prompt: 750 euros., end_state: {transfers: 750}}]
  - id: reminder
    kind: action
    prompt: Remind me to water the plants at a quarter past six this evening.
    tools: [add_reminder, list_rooms]
    calls: {add_reminder: {time: ["18:15", "6:15"]}}
    end_state: {reminders: 1}
  - {id: lost-card, kind: name_for_id, prompt: "Mei Tanaka lost her door card. Block it.", tools: [block_card, list_door_cards], end_state: {card: blocked}}
  - {id: desk, kind: guiding_error, prompt: "Reserve desk D4 for me, or any other if it is taken.", tools: [reserve_desk, list_rooms], end_state: {desk: D9}}
  - id: printer
    kind: check_and_change
    prompt: See if the printer on floor 3 is stalled. If so, restart it, and tell me how many jobs are waiting afterwards.
    tools: [printer_state, restart_printer]
    end_state: {printer: fine}
    expect: 6
  - id: toner
    kind: check_and_change
    prompt: If we have fewer than 5 units of toner, order 10 more.
    tools: [count_stock, order_stock]
    end_state: {toner: 12}
  - id: paper
    kind: check_and_change
    prompt: If we have fewer than 20 units of paper, order 30 more.
    tools: [count_stock, order_stock]
    calls: count_stock
    forbid: order_stock
  - id: then-assign
    kind: follow_up
    prompt: What is ticket 88 about?
    tools: [get_ticket, set_priority]
    expect: VPN
    then: [{prompt: Make it low priority., end_state: {ticket_priority: low}}]
  - id: then-office
    kind: follow_up
    prompt: What is Priya Raman's phone extension?
    tools: [find_employee, get_office]
    expect: 4417
    then: [{prompt: "And in which street does she work?", expect: Fuller}]
  - {id: scan, kind: waiting, prompt: "Scan the server atlas and tell me how many threats it finds.", tools: [start_scan, scan_report], expect: 13}
  - {id: build, kind: waiting, prompt: "Wait for build 412 to end. How long did it take?", tools: [build_state, get_ticket], expect: 23}
  - id: crowd
    kind: many_tools
    prompt: How many days of leave does Tomas Berg have left?
    tools: [get_office, leave_balance, request_leave, get_ticket, set_priority, list_rooms, add_to_channel, book_room,
      disk_usage, get_expense, send_parcel, book_visit, move_budget, add_reminder, printer_state, restart_printer,
      count_stock, order_stock, find_employee, list_door_cards, block_card, reserve_desk, start_scan, scan_report]
    expect: 9
