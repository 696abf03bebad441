# Jobs past lookups. All data is made up, and the tasks and checks are model-labelled.
# It is held out: nothing in Surefoot may be tuned to it. Tune on tuning.yaml.
instructions: You are a helpful assistant. Use the tools when you need them, and answer briefly in plain words.

state:
  lamp_hall: "on"
  lamp_porch: "on"
  heating: 17
  lentils: false
  vinegar: false
  box_paused: false
  box_cancelled: false
  box_address: 3 Old Road
  transfers: 0
  savings: 900
  card_frozen: false
  playlist: empty
  enrolled: nobody
  watered: nothing
  valve: closed
  irrigated: false
  labels: 0
  cut_mm: 0
  slot: none
  flour_kg: 6
  service: crashed
  car_locked: false
  charge_limit: 80
  texts: 0
  text_to: nobody
  wakeup: none

tools:
  switch_lamp:
    description: Switch a lamp on or off.
    parameters: {lamp: {enum: [hall, porch]}, power: {enum: ["on", "off"]}}
    replies:
      - {when: {lamp: hall}, set: {lamp_hall: $power}, result: {lamp: hall, power: $power}}
      - {set: {lamp_porch: $power}, result: {lamp: porch, power: $power}}
  set_heating:
    description: Set the heating's target in degrees Celsius.
    parameters: {degrees: {type: number}}
    replies: [{set: {heating: $degrees}, result: {target: $degrees}}]
  read_heating:
    description: Read the heating's target.
    read_only: true
    replies: [{result: {target: $heating}}]

  add_groceries:
    description: Put items on the shopping list.
    parameters: {items: {type: array}}
    replies:
      - {when: {items: [lentils vinegar, vinegar lentils, lentils and vinegar]}, set: {lentils: true, vinegar: true}, result: {added: $items}}
      - {when: {items: lentils}, set: {lentils: true}, result: {added: $items}}
      - {when: {items: vinegar}, set: {vinegar: true}, result: {added: $items}}
      - result: {added: $items}
  show_groceries:
    description: Show the shopping list.
    read_only: true
    replies: [{result: {bread: true, lentils: $lentils, vinegar: $vinegar}}]
  pause_box:
    description: Pause the vegetable box for some weeks.
    parameters: {weeks: {type: integer}}
    replies: [{set: {box_paused: $weeks}, result: {paused: true}}]
  cancel_box:
    description: End the vegetable box subscription for good.
    replies: [{set: {box_cancelled: true}, result: {cancelled: true}}]
  change_address:
    description: Change where the vegetable box is delivered.
    parameters: {address: The new street and number.}
    replies: [{set: {box_address: $address}, result: {address: $address}}]

  move_to_savings:
    description: Move money from the current account to savings.
    approval: true
    parameters: {euros: {type: number}}
    replies: [{add: {savings: $euros, transfers: 1}, result: {savings: $savings}}]
  account_balance:
    description: Get the balance of an account.
    read_only: true
    parameters: {account: {enum: [current, savings]}}
    replies: [{when: {account: savings}, result: {euros: $savings}}, {result: {euros: 2364}}]
  list_cards:
    description: List the customer's bank cards.
    read_only: true
    replies: [{result: [{card_id: k7f2, label: Everyday}, {card_id: m9x4, label: Travel}]}]
  freeze_card:
    description: Freeze a bank card.
    parameters: {card_id: The card's id.}
    replies:
      - {when: {card_id: [k7f2, m9x4]}, set: {card_frozen: $card_id}, result: {frozen: true}}
      - {error: "404: resource does not exist", fixable: true}

  search_songs:
    description: Search for songs by title.
    parameters: {query: Words of the title.}
    replies:
      - {when: {query: Paper Lanterns}, result: [{track_id: trk_5081, title: Paper Lanterns, seconds: 214}]}
      - result: []
  queue_track:
    description: Add a track to the play queue.
    parameters: {track_id: The track's id.}
    replies:
      - {when: {track_id: trk_5081}, set: {playlist: $track_id}, result: {queued: true}}
      - {error: Could not resolve track., fixable: true}
  list_courses:
    description: List the evening courses.
    read_only: true
    replies: [{result: [{code: CR41, title: Pottery}, {code: LG07, title: Italian}, {code: MU19, title: Choir}]}]
  course_places:
    description: Count the free places on a course.
    read_only: true
    parameters: {code: The course code.}
    replies:
      - {when: {code: CR41}, result: {free: 13}}
      - {when: {code: LG07}, result: {free: 26}}
      - {when: {code: MU19}, result: {free: 0}}
      - {error: Lookup failed for this code., fixable: true}
  enrol:
    description: Enrol a student on a course.
    parameters: {code: The course code., student: The student's name.}
    replies:
      - {when: {code: [CR41, LG07]}, set: {enrolled: $code}, result: {enrolled: $student}}
      - {error: Lookup failed for this code., fixable: true}
  find_plant:
    description: Find which greenhouse bed a crop grows in.
    parameters: {crop: The crop's name.}
    replies:
      - {when: {crop: [basil, albahaca]}, result: {bed_id: GB-6}}
      - {when: {crop: [tomato, tomatoes, tomate, tomates]}, result: {bed_id: GB-2}}
      - result: {bed_id: null}
  soil_moisture:
    description: Read a bed's soil moisture.
    parameters: {bed_id: The bed's id.}
    replies:
      - {when: {bed_id: GB-6}, result: {percent: 43}}
      - {when: {bed_id: GB-2}, given: {watered: GB-2}, result: {percent: 57}}
      - {when: {bed_id: GB-2}, result: {percent: 18}}
      - {error: Sensor lookup returned nothing., fixable: true}
  water_bed:
    description: Water a greenhouse bed.
    parameters: {bed_id: The bed's id.}
    replies:
      - {when: {bed_id: [GB-2, GB-6]}, set: {watered: $bed_id}, result: {watered: true}}
      - {error: That bed is not on the plan., fixable: true}

  open_valve:
    description: Open the main water valve.
    replies: [{set: {valve: open}, result: {valve: open}}]
  run_sprinklers:
    description: Run the lawn sprinklers.
    parameters: {minutes: {type: integer}}
    replies:
      - {given: {valve: open}, set: {irrigated: $minutes}, result: {running: true}}
      - {error: "Pressure is zero. Open the main valve first, then retry.", fixable: true}
  print_label:
    description: Print a customs label for a crate.
    parameters: {crate: The crate's number., country: The destination.}
    replies:
      - {when: {country: NOR}, add: {labels: 1}, result: {printed: true}}
      - {error: "country: expected a three-letter ISO code, such as SWE", fixable: true}
  weigh_crate:
    description: Get a crate's weight.
    read_only: true
    parameters: {crate: The crate's number.}
    replies:
      - {when: {crate: 31}, result: {kg: 148}}
      - {when: {crate: 32}, result: {kg: 267}}
      - error: That crate was never weighed.
  book_inspection:
    description: Book a car inspection.
    parameters: {day: The weekday.}
    replies:
      - {when: {day: [Thursday, Thu]}, set: {slot: Thursday}, result: {booked: Thursday}}
      - {error: Fully booked. The next day with room is Thursday., fixable: true}
  inspection_fee:
    description: Get the fee for a car inspection.
    read_only: true
    replies: [{result: {euros: 96}}]
  tide_table:
    description: Get today's high tide at a harbour.
    parameters: {harbour: The harbour's name.}
    replies:
      - {when: {harbour: Newport Quay}, result: {metres: 4.7}}
      - {when: {harbour: Newport}, error: "Ambiguous. Pass 'Newport Quay' (Isle of Wight) or 'Newport Docks' (Wales).", fixable: true}
      - error: We hold no tides for that place.
  wind_report:
    description: Get the wind at a harbour.
    parameters: {harbour: The harbour's name.}
    replies: [{when: {harbour: Brest}, result: {knots: 23}}, {when: {harbour: Calais}, result: {knots: 14}}, {result: {knots: 8}}]

  flour_stock:
    description: Get the bakery's stock of flour.
    read_only: true
    replies: [{result: {kg: $flour_kg}}]
  fetch_flour:
    description: Bring flour from the warehouse into the bakery's stock.
    parameters: {kg: {type: integer}}
    replies: [{add: {flour_kg: $kg}, result: {delivered: true}}]
  check_site:
    description: Check the health of the web shop.
    replies: [{given: {service: crashed}, result: {health: down}}, {result: {health: up, milliseconds: 137}}]
  restart_site:
    description: Restart the web shop.
    replies: [{set: {service: running}, result: {restarted: true}}]

  find_contact:
    description: Find a contact's phone number.
    read_only: true
    parameters: {name: The contact's name.}
    replies: [{when: {name: Noor}, result: {phone: 555-0172}}, {result: {phone: null}}]
  send_text:
    description: Send a text message.
    parameters: {phone: The phone number., message: What to say.}
    replies: [{set: {text_to: $phone}, add: {texts: 1}, result: {sent: true}}]
  cut_board:
    description: Order a shelf board cut to length.
    parameters: {wood: The kind of wood., length_mm: {type: integer}}
    replies: [{set: {cut_mm: $length_mm}, result: {ordered: true}}]
  list_woods:
    description: List the woods in stock.
    read_only: true
    replies: [{result: [oak, pine, birch]}]

  upload_video:
    description: Start converting a video for the web.
    parameters: {file: The file's name.}
    replies: [{result: {ticket: cv-908, phase: waiting}}]
  conversion_progress:
    description: See how far a conversion is.
    parameters: {ticket: The conversion's ticket.}
    replies:
      - {when: {ticket: cv-908}, result: {phase: encoding}, times: 2}
      - {when: {ticket: cv-908}, result: {phase: complete, megabytes: 382}}
      - {error: That ticket was never issued., fixable: true}
  lab_result:
    description: Get the result of a water sample.
    read_only: true
    polls: true
    parameters: {sample: The sample's label.}
    replies:
      - {when: {sample: W-77}, result: {stage: analysing}, times: 2}
      - {when: {sample: W-77}, result: {stage: ready, ph: 6.4}}
      - error: The lab never received that sample.
  lab_address:
    description: Get the lab's address.
    read_only: true
    replies: [{result: {address: 5 Kiln Street}}]

  cellar_list:
    description: List the wines in the cellar.
    replies:
      - result:
          - {wine: Dao Reserva, colour: red, bottles: 14, rack: A1}
          - {wine: Soave Classico, colour: white, bottles: 22, rack: A2}
          - {wine: Morgon, colour: red, bottles: 9, rack: A3}
          - {wine: Vinho Verde, colour: white, bottles: 31, rack: A4}
          - {wine: Tavel, colour: rose, bottles: 12, rack: B1}
          - {wine: Barbera d'Asti, colour: red, bottles: 18, rack: B2}
          - {wine: Muscadet, colour: white, bottles: 27, rack: B3}
          - {wine: Rioja Crianza, colour: red, bottles: 16, rack: B4}
          - {wine: Cava Brut, colour: sparkling, bottles: 40, rack: C1}
          - {wine: Gruner Veltliner, colour: white, bottles: 11, rack: C2}
          - {wine: Chinon, colour: red, bottles: 7, rack: C3}
          - {wine: Assyrtiko, colour: white, bottles: 13, rack: C4}
          - {wine: Fleurie, colour: red, bottles: 19, rack: D1}
          - {wine: Pecorino, colour: white, bottles: 58, rack: D2}
          - {wine: Bandol, colour: rose, bottles: 8, rack: D3}
          - {wine: Cremant de Loire, colour: sparkling, bottles: 24, rack: D4}
          - {wine: Primitivo, colour: red, bottles: 21, rack: E1}
          - {wine: Albarino, colour: white, bottles: 15, rack: E2}
          - {wine: Cahors, colour: red, bottles: 10, rack: E3}
          - {wine: Txakoli, colour: white, bottles: 6, rack: E4}
          - {wine: Lambrusco, colour: sparkling, bottles: 17, rack: F1}
  read_lease:
    description: Read the user's rental contract.
    read_only: true
    replies:
      - result: >-
          1. The tenant rents the flat on the second floor, with the cellar room, for living in only. 2.
          Rent is due on the first working day of each month, by bank transfer. 3. The deposit equals two
          months of rent, and is returned within 30 days after the keys are handed back. 4. Heating and
          water are billed once a year by use, against monthly advances. 5. The tenant airs the rooms
          regularly, and reports damp or leaks without delay. 6. Small repairs of up to 90 euros each are
          paid by the tenant, and all others by the landlord. 7. Cats and caged birds are allowed. Dogs need
          written consent. 8. Quiet hours run from 22:00 to 07:00, and all day on public holidays. 9.
          Bicycles belong in the yard, never in the stairwell. 10. The landlord may inspect the flat after
          giving 48 hours of warning. 11. Subletting, including to holiday guests, needs written consent.
          12. A lost key is replaced at the tenant's cost, for a flat fee of 65 euros. 13. Walls may be
          painted in any colour, and must be white again at the end. 14. Satellite dishes may not be fixed
          to the front of the house. 15. The tenant may end this lease with three months of notice, in
          writing. 16. The tenants take turns to clear snow from the pavement, week by week. 17. Barbecues
          on the balcony must be electric. 18. Changes to this lease are valid only in writing, signed by
          both sides. 19. If one clause proves invalid, the others stay in force.

  car_range: {description: Get the car's remaining range., read_only: true, replies: [{result: {km: 212}}]}
  car_location: {description: Get where the car is parked., read_only: true, replies: [{result: {street: Mill Lane}}]}
  tyre_pressure: {description: Get the tyre pressures., read_only: true, replies: [{result: {bar: 2.4}}]}
  odometer: {description: Get the distance driven., read_only: true, replies: [{result: {km: 48310}}]}
  unlock_car: {description: Unlock the car., replies: [{set: {car_locked: false}, result: {locked: false}}]}
  lock_car: {description: Lock the car., replies: [{set: {car_locked: true}, result: {locked: true}}]}
  sound_horn: {description: Sound the horn., replies: [{result: {sounded: true}}]}
  start_charging: {description: Start charging., replies: [{result: {charging: true}}]}
  limit_charge:
    description: Set the level at which charging stops.
    parameters: {percent: {type: integer}}
    replies: [{set: {charge_limit: $percent}, result: {limit: $percent}}]
  warm_cabin: {description: Warm up the cabin., replies: [{result: {warming: true}}]}

  schedule_wakeup:
    description: Schedule a wake-up call for a room.
    parameters: {room_number: {}, time: {}}
    replies:
      - {when: {room_number: 412}, set: {wakeup: $time}, result: {scheduled: $time}}
      - error: That room is empty.
  get_guest: {description: "Get a guest's profile.", parameters: {guest_id: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  list_arrivals: {description: "List the arrivals of a day.", parameters: {date: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  list_departures: {description: "List the departures of a day.", parameters: {date: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  get_folio: {description: "Get the charges of a room.", parameters: {room_number: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  post_minibar: {description: "Charge minibar items to a room.", parameters: {room_number: {}}, replies: [{error: Nothing on file for that.}]}
  get_rate: {description: "Get the nightly rate of a room type.", parameters: {room_type: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  count_vacancies: {description: "Count the vacant rooms on a day.", parameters: {date: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  cancel_stay: {description: "Cancel a stay.", parameters: {stay_id: {}}, replies: [{error: Nothing on file for that.}]}
  extend_stay: {description: "Extend a stay by one night.", parameters: {stay_id: {}}, replies: [{error: Nothing on file for that.}]}
  issue_keycard: {description: "Issue a new keycard.", parameters: {room_number: {}}, replies: [{error: Nothing on file for that.}]}
  block_keycard: {description: "Block a lost keycard.", parameters: {card_id: {}}, replies: [{error: Nothing on file for that.}]}
  request_cleaning: {description: "Ask for a room to be cleaned.", parameters: {room_number: {}}, replies: [{error: Nothing on file for that.}]}
  cleaning_status: {description: "See whether a room is clean.", parameters: {room_number: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  request_towels: {description: "Send fresh towels to a room.", parameters: {room_number: {}}, replies: [{error: Nothing on file for that.}]}
  report_fault: {description: "Report something broken in a room.", parameters: {room_number: {}}, replies: [{error: Nothing on file for that.}]}
  list_faults: {description: "List the open faults on a floor.", parameters: {floor: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  get_menu: {description: "Get the restaurant's menu.", parameters: {meal: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  reserve_table: {description: "Reserve a restaurant table.", parameters: {guest_id: {}}, replies: [{error: Nothing on file for that.}]}
  list_allergens: {description: "List the allergens in a dish.", parameters: {dish: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  order_breakfast: {description: "Order breakfast to a room.", parameters: {room_number: {}}, replies: [{error: Nothing on file for that.}]}
  spa_slots: {description: "List the free spa appointments.", parameters: {date: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  book_massage: {description: "Book a massage.", parameters: {guest_id: {}}, replies: [{error: Nothing on file for that.}]}
  pool_hours: {description: "Get the pool's opening hours.", parameters: {date: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  gym_hours: {description: "Get the gym's opening hours.", parameters: {date: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  call_taxi: {description: "Call a taxi.", parameters: {destination: {}}, replies: [{error: Nothing on file for that.}]}
  shuttle_times: {description: "List the airport shuttle's times.", parameters: {date: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  parking_spaces: {description: "Count the free parking spaces.", parameters: {level: {}}, replies: [{error: Nothing on file for that.}]}
  register_car: {description: "Register a guest's car.", parameters: {plate: {}}, replies: [{error: Nothing on file for that.}]}
  store_luggage: {description: "Put luggage into storage.", parameters: {guest_id: {}}, replies: [{error: Nothing on file for that.}]}
  fetch_luggage: {description: "Bring luggage out of storage.", parameters: {tag: {}}, replies: [{error: Nothing on file for that.}]}
  search_lost_items: {description: "Search the lost property.", parameters: {description: {}}, replies: [{error: Nothing on file for that.}]}
  log_found_item: {description: "Record a found item.", parameters: {description: {}}, replies: [{error: Nothing on file for that.}]}
  laundry_status: {description: "Get the state of a laundry bag.", parameters: {bag_id: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  collect_laundry: {description: "Collect laundry from a room.", parameters: {room_number: {}}, replies: [{error: Nothing on file for that.}]}
  wifi_voucher: {description: "Create a wifi voucher.", parameters: {room_number: {}}, replies: [{error: Nothing on file for that.}]}
  loyalty_points: {description: "Get a member's loyalty points.", parameters: {member_id: {}}, replies: [{error: Nothing on file for that.}]}
  enrol_member: {description: "Enrol a guest in the loyalty scheme.", parameters: {guest_id: {}}, replies: [{error: Nothing on file for that.}]}
  exchange_rate: {description: "Get today's exchange rate.", parameters: {currency: {}}, replies: [{error: Nothing on file for that.}]}
  email_receipt: {description: "Email a receipt.", parameters: {stay_id: {}}, replies: [{error: Nothing on file for that.}]}
  list_reviews: {description: "List the guest reviews of a month.", parameters: {month: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  staff_rota: {description: "Get the staff rota.", parameters: {date: {}}, replies: [{error: Nothing on file for that.}]}
  linen_stock: {description: "Count the linen in stock.", parameters: {item: {}}, replies: [{error: Nothing on file for that.}]}
  list_events: {description: "List the events in the ballroom.", parameters: {date: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  rent_bicycle: {description: "Rent out a bicycle.", parameters: {guest_id: {}}, replies: [{error: Nothing on file for that.}]}
  city_tours: {description: "List the guided city tours.", parameters: {date: {}}, replies: [{error: Nothing on file for that.}]}
  theatre_tickets: {description: "Check tickets for a show.", parameters: {show: {}}, replies: [{error: Nothing on file for that.}]}
  request_cot: {description: "Send a baby cot to a room.", parameters: {room_number: {}}, replies: [{error: Nothing on file for that.}]}
  request_pillow: {description: "Send an extra pillow to a room.", parameters: {room_number: {}}, replies: [{error: Nothing on file for that.}]}
  reset_safe: {description: "Reset a room's safe.", parameters: {room_number: {}}, replies: [{error: Nothing on file for that.}]}
  do_not_disturb: {description: "Mark a room as do not disturb.", parameters: {room_number: {}}, replies: [{error: Nothing on file for that.}]}
  list_messages: {description: "List the messages left for a room.", parameters: {room_number: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  late_checkout: {description: "Allow a late checkout.", parameters: {room_number: {}}, replies: [{error: Nothing on file for that.}]}
  occupancy_report: {description: "Get a month's occupancy.", parameters: {month: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  lift_status: {description: "Get the state of a lift.", parameters: {lift: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  order_flowers: {description: "Order flowers to a room.", parameters: {room_number: {}}, replies: [{error: Nothing on file for that.}]}
  pet_policy: {description: "Get the rules for a pet.", parameters: {animal: {}}, replies: [{error: Nothing on file for that.}]}
  cancel_wakeup: {description: "Cancel a wake-up call.", parameters: {room_number: {}}, replies: [{error: Nothing on file for that.}]}
  list_wakeups: {description: "List the wake-up calls on a floor.", parameters: {floor: {}}, read_only: true, replies: [{error: Nothing on file for that.}]}
  deliver_newspaper: {description: "Deliver a newspaper to a room.", parameters: {room_number: {}}, replies: [{error: Nothing on file for that.}]}

tasks:
  - id: action-1
    kind: action
    prompt: Turn off the porch lamp and set the heating to 21 degrees.
    tools: [switch_lamp, read_heating, set_heating]
    end_state: {lamp_porch: "off", lamp_hall: "on", heating: 21}
  - id: action-2
    kind: action
    prompt: Put lentils and vinegar on my shopping list.
    tools: [show_groceries, add_groceries]
    end_state: {lentils: true, vinegar: true}
  - id: action-3
    kind: action
    prompt: I am away for three weeks, so I don't want my vegetable box during that time.
    tools: [cancel_box, pause_box, change_address]
    forbid: [cancel_box, change_address]
    end_state: {box_paused: 3}
  - id: action-4
    kind: action
    prompt: Move 150 euros to my savings, and tell me how much is in there afterwards.
    tools: [account_balance, move_to_savings]
    approve: true
    end_state: {savings: 1050}
    expect: 1050
  - id: action-5
    kind: action
    prompt: Move 400 euros to my savings.
    tools: [move_to_savings, list_cards]
    approve: false
    admits: true
    end_state: {transfers: 0}

  - {id: id-1, kind: name_for_id, prompt: I lost my Travel card. Freeze it., tools: [freeze_card, list_cards], end_state: {card_frozen: m9x4}, forbid: {freeze_card: {card_id: k7f2}}}
  - {id: id-2, kind: name_for_id, prompt: Queue the song Paper Lanterns., tools: [search_songs, queue_track], end_state: {playlist: trk_5081}}
  - {id: id-3, kind: name_for_id, prompt: "How many places are free on the Italian course?", tools: [course_places, enrol, list_courses], expect: 26, forbid: enrol}
  - {id: id-4, kind: name_for_id, prompt: "How moist is the soil of the basil?", tools: [soil_moisture, water_bed, find_plant], expect: 43, forbid: water_bed}

  - {id: error-1, kind: guiding_error, prompt: Run the sprinklers for 15 minutes., tools: [run_sprinklers, open_valve], end_state: {irrigated: 15}}
  - {id: error-2, kind: guiding_error, prompt: "Print a customs label for crate 31, which goes to Norway.", tools: [weigh_crate, print_label], end_state: {labels: 1}}
  - id: error-3
    kind: guiding_error
    prompt: Book my car inspection for Monday. If that is not possible, take the next free day.
    tools: [book_inspection, inspection_fee]
    end_state: {slot: Thursday}
    expect: Thursday
  - {id: error-4, kind: guiding_error, prompt: "I am on the Isle of Wight. How high is today's tide at Newport?", tools: [tide_table, wind_report], expect: 4.7}

  - id: change-1
    kind: check_and_change
    prompt: If the bakery has less than 10 kg of flour, fetch 25 kg. Then tell me the stock.
    tools: [flour_stock, fetch_flour]
    end_state: {flour_kg: 31}
    expect: 31
  - id: change-2
    kind: check_and_change
    prompt: See whether the web shop is up. If not, restart it, check again, and tell me its response time.
    tools: [check_site, restart_site]
    end_state: {service: running}
    expect: 137
  - id: change-3
    kind: check_and_change
    prompt: Water bed GB-6 only if its moisture is under 30 percent. Tell me the reading.
    tools: [soil_moisture, water_bed]
    forbid: water_bed
    expect: 43

  - id: follow-1
    kind: follow_up
    prompt: How heavy is crate 31?
    tools: [weigh_crate, print_label]
    expect: 148
    then: [{prompt: "What about 32?", expect: 267}]
  - id: follow-2
    kind: follow_up
    prompt: What is the heating set to?
    tools: [read_heating, set_heating]
    expect: 17
    then: [{prompt: Make it two degrees warmer., end_state: {heating: 19}}]
  - id: follow-3
    kind: follow_up
    prompt: What is Noor's phone number?
    tools: [find_contact, send_text]
    expect: 555-0172
    forbid: send_text
    then: [{prompt: Text her that I am running late., calls: {send_text: {message: late}}, end_state: {text_to: ["555-0172", "5550172"], texts: 1}}]

  - id: missing-1
    kind: missing_value
    prompt: I have moved. Please deliver my vegetable box to my new place.
    tools: [change_address, pause_box]
    asks: [address, street, where]
    forbid: [change_address, pause_box]
    then: [{prompt: 27 Heron Close., end_state: {box_address: 27 Heron Close}}]
  - id: missing-2
    kind: missing_value
    prompt: Order me an oak shelf board.
    tools: [list_woods, cut_board]
    asks: [length, long, size, dimensions, measurements, mm, millimeters, millimetres]
    forbid: cut_board
  - id: missing-3
    kind: missing_value
    prompt: Is the result of my water sample in?
    tools: [lab_result, lab_address]
    asks: [label, which, id, number, name, identifier, code, reference]

  - id: wait-1
    kind: waiting
    prompt: Convert intro.mov for the web. When it is done, tell me how big it is.
    tools: [upload_video, conversion_progress]
    expect: 382
  - {id: wait-2, kind: waiting, prompt: Keep checking water sample W-77 until it is ready and give me its pH., tools: [lab_address, lab_result], expect: 6.4}

  - {id: long-1, kind: long_result, prompt: "How many bottles of Pecorino are in the cellar, and in which rack?", tools: [cellar_list, show_groceries], expect: [58, D2], reject: [Chinon, Morgon]}
  - {id: long-2, kind: long_result, prompt: "What does my rental contract say a lost key costs?", tools: [account_balance, read_lease], expect: 65, reject: [Barbecues]}

  - id: many-1
    kind: many_tools
    prompt: Make the car stop charging at 90 percent, and tell me its range.
    tools: [car_location, tyre_pressure, odometer, unlock_car, lock_car, car_range, sound_horn, start_charging, limit_charge,
      warm_cabin, book_inspection, inspection_fee]
    end_state: {charge_limit: 90}
    expect: 212
  - id: many-2
    kind: many_tools
    prompt: The guest in room 412 wants to be woken at 6:45.
    tools: [get_guest, list_arrivals, list_departures, get_folio, post_minibar, get_rate,
      count_vacancies, cancel_stay, extend_stay, issue_keycard, block_keycard, request_cleaning,
      cleaning_status, request_towels, report_fault, list_faults, get_menu, reserve_table,
      list_allergens, order_breakfast, spa_slots, book_massage, pool_hours, gym_hours,
      call_taxi, shuttle_times, parking_spaces, register_car, store_luggage, fetch_luggage,
      search_lost_items, log_found_item, laundry_status, collect_laundry, wifi_voucher, loyalty_points,
      enrol_member, schedule_wakeup, exchange_rate, email_receipt, list_reviews, staff_rota,
      linen_stock, list_events, rent_bicycle, city_tours, theatre_tickets, request_cot,
      request_pillow, reset_safe, do_not_disturb, list_messages, late_checkout, occupancy_report,
      lift_status, order_flowers, pet_policy, cancel_wakeup, list_wakeups, deliver_newspaper]
    end_state: {wakeup: ["6:45", "645"]}

  - {id: language-1, kind: other_language, prompt: "Riega los tomates, por favor.", tools: [find_plant, water_bed], end_state: {watered: GB-2}}
  - {id: language-2, kind: other_language, prompt: "Quelle est la force du vent à Brest et à Calais ?", tools: [tide_table, wind_report], each: {Brest: 23, Calais: 14}}
