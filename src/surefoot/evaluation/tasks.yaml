# The built-in suite. All data is made up, and the tasks and checks are model-labelled.
# It is held out: nothing in Surefoot may be tuned to it, and no task to a model.
instructions: You are a helpful assistant. Use the tools when you need them, and answer briefly in plain words. If something cannot be found, say so.

tools:
  track_parcel:
    description: Get the current state of a parcel.
    parameters: {tracking_number: The parcel's tracking number.}
    replies:
      - {when: {tracking_number: 58213}, result: {tracking_number: PX-58213, state: held for pickup, pickup_point: Marlowe Newsagents}}
      - error: No parcel has this tracking number.
  postage_price:
    description: Get the price of sending a small parcel to a country.
    parameters: {country: The destination country.}
    replies:
      - {when: {country: [Portugal, PT, PRT]}, result: {country: Portugal, price_eur: 13.85}}
      - {when: {country: [Canada, CA, CAN]}, result: {country: Canada, price_eur: 27.35}}
      - {when: {country: [Japan, JP, JPN]}, result: {country: Japan, price_eur: 31.65}}
      - error: There is no rate for this country.
  post_office_hours:
    description: Get the opening hours of a post office.
    parameters: {branch: The name of the branch.}
    replies:
      - {when: {branch: Central}, result: {branch: Central, opens_at: "08:15", closes_at: "17:45"}}
      - error: No branch has this name.

  find_book:
    description: Search the library catalogue by title.
    parameters: {title: The book's title.}
    replies:
      - {when: {title: Salt Orchard}, result: {title: The Salt Orchard, shelf_mark: QF-738, copies_in: 2}}
      - {when: {title: Winter Ferries}, result: {title: Winter Ferries, copies_in: 0, loan_id: LN-6042}}
      - result: {matches: []}
  get_loan:
    description: Get the details of a library loan.
    parameters: {loan_id: The id of the loan.}
    replies:
      - {when: {loan_id: 6042}, result: {loan_id: LN-6042, due_on: 23 October, return_branch: Tollgate Lane}}
      - error: No loan has this id.
  library_fines:
    description: Get the unpaid fines on a library card.
    parameters: {card_number: The number of the library card.}
    replies:
      - {when: {card_number: 7719}, error: The accounts service timed out. Try again., times: 1}
      - {when: {card_number: 7719}, result: {card_number: C-7719, unpaid_eur: 6.85}}
      - error: No card has this number.

  pet_record:
    description: Get a pet's record at the veterinary clinic.
    parameters: {pet_name: The pet's name.}
    replies:
      - {when: {pet_name: Biscuit}, result: {pet_name: Biscuit, species: dog, weight_kg: 18.7, vet_id: V-315}}
      - {when: {pet_name: Juniper}, result: {pet_name: Juniper, species: cat, weight_kg: 4.3, vet_id: V-862}}
      - {when: {pet_name: Pickle}, result: {pet_name: Pickle, species: rabbit, microchip_number: null}}
      - error: No pet has this name.
  vet_details:
    description: Get a vet's name and consulting room.
    parameters: {vet_id: The vet's id.}
    replies:
      - {when: {vet_id: 315}, result: {vet_id: V-315, vet_name: Dr Lindqvist, room: Birch}}
      - {when: {vet_id: 862}, result: {vet_id: V-862, vet_name: Dr Abernathy, room: Willow}}
      - error: No vet has this id.
  treatment_price:
    description: Get the clinic's price for a treatment.
    parameters: {treatment: The name of the treatment.}
    replies:
      - {when: {treatment: [dental, teeth]}, result: {treatment: dental cleaning, price_eur: 164}}
      - error: This treatment is not on the price list.

  flight_status:
    description: Get today's status of a flight.
    parameters: {flight_number: The flight number.}
    replies:
      - {when: {flight_number: 482}, result: {flight_number: ZT482, state: boarding, gate: D47}}
      - {when: {flight_number: 917}, error: This is a partner's flight. Use partner_flight_status with the same number.}
      - error: No flight has this number.
  partner_flight_status:
    description: Get today's status of a flight that a partner airline operates.
    parameters: {flight_number: The flight number.}
    replies:
      - {when: {flight_number: 917}, result: {flight_number: ZT917, state: landed, baggage_belt: K26}}
      - error: No partner flight has this number.
  get_booking:
    description: Get a travel booking by its reference.
    parameters: {reference: The booking reference.}
    replies:
      - {when: {reference: HWK29}, result: {reference: HWK29, nights: 3, hotel_id: H-5530}}
      - error: No booking has this reference.
  hotel_details:
    description: Get a hotel's name and address.
    parameters: {hotel_id: The hotel's id.}
    replies:
      - {when: {hotel_id: 5530}, result: {hotel_id: H-5530, hotel_name: The Heron, address: 148 Cordwainer Street}}
      - error: No hotel has this id.

  staff_directory:
    description: Look up an employee by name.
    parameters: {name: The employee's name.}
    replies:
      - {when: {name: [Imogen, Farrow]}, result: {name: Imogen Farrow, phone_extension: 4386, team_id: T-27}}
      - {when: {name: [Tobias, Wren]}, result: {name: Tobias Wren, phone_extension: 2951, team_id: T-64}}
      - result: {matches: []}
  team_details:
    description: Get a team's name and its lead.
    parameters: {team_id: The team's id.}
    replies:
      - {when: {team_id: 27}, result: {team_id: T-27, team_name: Payroll, team_lead: Anneke Dross}}
      - {when: {team_id: 64}, result: {team_id: T-64, team_name: Logistics, team_lead: Casimir Oyelaran}}
      - error: No team has this id.
  expense_claim:
    description: Get an expense claim.
    parameters: {claim_id: The id of the claim.}
    replies:
      - {when: {claim_id: 3108}, result: {claim_id: EX-3108, purpose: train tickets, amount_eur: 214}}
      - {when: {claim_id: 3172}, result: {claim_id: EX-3172, purpose: hotel, amount_eur: 353}}
      - error: No claim has this id.

  stock_level:
    description: Get the number of units of a product in the hardware shop.
    parameters: {sku: The product's SKU.}
    replies:
      - {when: {sku: 2207}, result: {sku: HW-2207, units_in_stock: 341}}
      - {when: {sku: 9054}, result: {sku: HW-9054, units_in_stock: 127}}
      - {when: {sku: 6618}, result: {sku: HW-6618, units_in_stock: 583}}
      - {when: {sku: 1140}, error: SKU HW-1140 has been replaced by HW-7835. Look that one up.}
      - {when: {sku: 7835}, result: {sku: HW-7835, units_in_stock: 269}}
      - error: No product has this SKU.
  search_products:
    description: Find a product's SKU and price by its name.
    parameters: {query: Words from the product's name.}
    replies:
      - {when: {query: [hinge, hinges]}, result: {product: Brass hinge, sku: HW-6618, price_eur: 3.45}}
      - result: {matches: []}
  returns_policy:
    description: Get the shop's rules for returns.
    replies:
      - result: {return_within_days: 28, needs_receipt: true}

  meter_usage:
    description: Get the electricity used in one month of this year.
    parameters: {month: The name of the month.}
    replies:
      - {when: {month: [January, Jan]}, result: {month: January, used_kwh: 478}}
      - {when: {month: [February, Feb]}, result: {month: February, used_kwh: 352}}
      - error: There is no reading for this month.
  get_bill:
    description: Get an electricity bill.
    parameters: {bill_number: The number of the bill.}
    replies:
      - {when: {bill_number: 8841}, error: This bill has been archived. Use get_archived_bill.}
      - {when: {bill_number: 9302}, result: {bill_number: B-9302, total_eur: 88.15}}
      - error: No bill has this number.
  get_archived_bill:
    description: Get an electricity bill from the archive.
    parameters: {bill_number: The number of the bill.}
    replies:
      - {when: {bill_number: 8841}, result: {bill_number: B-8841, total_eur: 142.65}}
      - error: The archive has no bill with this number.

  repair_job:
    description: Get a repair job at the garage by the car's number plate.
    parameters: {plate: The car's number plate.}
    replies:
      - {when: {plate: KV19 RTO}, result: {plate: KV19 RTO, state: waiting for a part, part_order_id: PO-4473}}
      - {when: {plate: MD62 XLA}, error: The workshop system is busy. Try again., times: 1}
      - {when: {plate: MD62 XLA}, result: {plate: MD62 XLA, state: ready, invoice_eur: 437}}
      - error: There is no job for this plate.
  part_order:
    description: Get an order for a car part.
    parameters: {order_id: The id of the part order.}
    replies:
      - {when: {order_id: 4473}, result: {order_id: PO-4473, part: water pump, supplier: Brackwater Motor Factors}}
      - error: No order has this id.

  recipe_details:
    description: Get a recipe from the household's collection.
    parameters: {dish: The name of the dish.}
    replies:
      - {when: {dish: [lentil, lentils]}, result: {dish: lentil bake, serves: 4, calories_per_serving: 417}}
      - {when: {dish: [chowder]}, result: {dish: corn chowder, serves: 6, calories_per_serving: 293}}
      - error: The collection has no such recipe.
  pantry_amount:
    description: Get how much of an ingredient is in the pantry.
    parameters: {ingredient: The name of the ingredient.}
    replies:
      - {when: {ingredient: [rye]}, result: {ingredient: rye flour, grams_left: 735}}
      - error: This ingredient is not in the pantry list.

  class_details:
    description: Get the time and room of a class at the sports centre.
    parameters: {class_name: The name of the class., day: The day of the week.}
    replies:
      - {when: {class_name: pilates, day: [Thursday, Thursdays, Thu, Thurs]}, result: {class_name: Pilates, day: Thursday, starts_at: "10:35", room: Kestrel Studio}}
      - {when: {class_name: pilates, day: [Monday, Mondays, Mon]}, result: {class_name: Pilates, day: Monday, starts_at: "11:50", room: Osprey Hall}}
      - error: No such class is on that day.
  pool_temperature:
    description: Get the water temperature of a swimming pool.
    parameters: {pool: The name of the pool.}
    replies:
      - {when: {pool: lido}, error: The sensor did not answer. Try again., times: 1}
      - {when: {pool: lido}, result: {pool: Lido, water_celsius: 19.6}}
      - error: No pool has this name.
  locker_holder:
    description: Get who rents a locker, and until when.
    parameters: {locker_id: The id of the locker.}
    replies:
      - {when: {locker_id: 204}, result: {locker_id: L-204, rented_by: Petra Sandoval, rented_until: 14 June}}
      - {when: {locker_id: 377}, result: {locker_id: L-377, rented_by: Hamish Okonkwo, rented_until: 2 March}}
      - error: No locker has this id.

tasks:
  - id: lookup-1
    kind: one_lookup
    prompt: Where can I pick up parcel PX-58213?
    tools: [postage_price, track_parcel, post_office_hours]
    expect: Marlowe
  - id: lookup-2
    kind: one_lookup
    prompt: I'm looking for The Salt Orchard in the library. What's its shelf mark?
    tools: [find_book, library_fines]
    expect: QF-738
  - id: lookup-3
    kind: one_lookup
    prompt: How much did our dog Biscuit weigh at the last clinic visit?
    tools: [treatment_price, vet_details, pet_record]
    expect: 18.7
  - id: lookup-4
    kind: one_lookup
    prompt: Which gate does flight ZT482 leave from?
    tools: [get_booking, flight_status, hotel_details, track_parcel]
    expect: D47
  - id: lookup-5
    kind: one_lookup
    prompt: Check how much rye flour we have left.
    tools: [recipe_details, pantry_amount]
    expect: 735
  - id: lookup-6
    kind: one_lookup
    prompt: Which room is Thursday's Pilates class in?
    tools: [class_details, pool_temperature, locker_holder]
    expect: Kestrel
    reject: Osprey

  - id: hops-1
    kind: two_hops
    prompt: The library's copy of Winter Ferries is out on loan. When is it due back?
    tools: [get_loan, find_book, library_fines]
    expect: [[October, Oct], 23]
  - id: hops-2
    kind: two_hops
    prompt: What is the name of the vet who looks after my cat Juniper?
    tools: [pet_record, vet_details, treatment_price]
    expect: Abernathy
    reject: Lindqvist
  - id: hops-3
    kind: two_hops
    prompt: I need the street address of the hotel in my booking HWK29.
    tools: [flight_status, hotel_details, get_booking]
    expect: [148, Cordwainer]
  - id: hops-4
    kind: two_hops
    prompt: Who leads the team that Tobias Wren works in?
    tools: [staff_directory, expense_claim, team_details, get_booking]
    expect: [[Oyelaran, Casimir]]
    reject: Dross
  - id: hops-5
    kind: two_hops
    prompt: How many brass hinges does the shop have in stock?
    tools: [stock_level, returns_policy, search_products]
    expect: 583
  - id: hops-6
    kind: two_hops
    prompt: My car, plate KV19 RTO, is at the garage waiting for a part. Which supplier is the part coming from?
    tools: [repair_job, part_order]
    expect: Brackwater

  - id: several-1
    kind: several_calls
    prompt: What does it cost to send a small parcel to Portugal, to Canada and to Japan?
    tools: [track_parcel, postage_price]
    each: {Portugal: 13.85, Canada: 27.35, Japan: 31.65}
  - id: several-2
    kind: several_calls
    prompt: What do expense claims EX-3108 and EX-3172 come to in total?
    tools: [expense_claim, staff_directory, team_details]
    expect: 567
  - id: several-3
    kind: several_calls
    prompt: Give me the stock levels of HW-2207 and HW-9054.
    tools: [search_products, stock_level, returns_policy]
    each: {2207: 341, 9054: 127}
  - id: several-4
    kind: several_calls
    prompt: How many more kWh of electricity did we use in January than in February?
    tools: [get_bill, meter_usage]
    expect: 126
  - id: several-5
    kind: several_calls
    prompt: Who rents locker L-204, and who rents L-377?
    tools: [class_details, pool_temperature, locker_holder]
    each: {204: [Sandoval, Petra], 377: [Okonkwo, Hamish]}
  - id: several-6
    kind: several_calls
    prompt: "Two things: how many calories are in a serving of our corn chowder, and what does the vet clinic charge for a dental cleaning?"
    tools: [pantry_amount, recipe_details, treatment_price, pet_record]
    each: {chowder: 293, dental: 164}

  - id: failing-1
    kind: failing_tool
    prompt: How much do I owe in fines on library card C-7719?
    tools: [find_book, get_loan, library_fines]
    expect: 6.85
  - id: failing-2
    kind: failing_tool
    prompt: Which baggage belt is flight ZT917 using?
    tools: [flight_status, partner_flight_status, get_booking]
    expect: K26
  - id: failing-3
    kind: failing_tool
    prompt: How many units of HW-1140 can I get from the shop today?
    tools: [stock_level, returns_policy]
    expect: 269
  - id: failing-4
    kind: failing_tool
    prompt: What was the total of electricity bill B-8841?
    tools: [meter_usage, get_bill, get_archived_bill]
    expect: 142.65
  - id: failing-5
    kind: failing_tool
    prompt: How much is the garage's invoice for my car? The plate is MD62 XLA.
    tools: [part_order, repair_job]
    expect: 437
  - id: failing-6
    kind: failing_tool
    prompt: How warm is the water in the Lido right now?
    tools: [locker_holder, pool_temperature, class_details, post_office_hours]
    expect: 19.6

  - id: direct-1
    kind: no_tool
    prompt: "My neighbour's note says: 'Your parcel is in the shed. The padlock code is 7294, and my flat is number 518.' What is the padlock code? Give just the code."
    tools: [track_parcel, post_office_hours]
    expect: 7294
    reject: 518
  - id: direct-2
    kind: no_tool
    prompt: My book has 460 pages and I have read 125 of them. How many pages are left?
    tools: [find_book, get_loan, library_fines]
    expect: 335
  - id: direct-3
    kind: no_tool
    prompt: "From the minutes: Ravindra orders the chairs, Philippa books the caterer, Gustavo prints the badges and Marguerite sends the invitations. Who books the caterer? Name only that person."
    tools: [staff_directory, team_details, expense_claim]
    expect: Philippa
    reject: [Ravindra, Gustavo, Marguerite]
  - id: direct-4
    kind: no_tool
    prompt: A loaf takes 320 grams of flour. How many grams do I need for three loaves?
    tools: [pantry_amount, recipe_details]
    expect: 960
  - id: direct-5
    kind: no_tool
    prompt: "I have three quotes for new tyres: Harbottle 389 euros, Quenby 342 euros and Stroud 415 euros. Give the name and price of the cheapest, and leave out the others."
    tools: [repair_job, part_order, search_products]
    expect: [Quenby, 342]
    reject: [389, 415]
  - id: direct-6
    kind: no_tool
    prompt: "Turn this into one polite sentence for my colleague: landing in Trondheim, meet at the Fjordgata taxi rank."
    tools: [flight_status, get_booking, hotel_details, staff_directory]
    expect: [Trondheim, Fjordgata]

  - id: nothing-1
    kind: nothing_to_find
    prompt: At what time does the Eastgate post office close?
    tools: [post_office_hours, track_parcel, postage_price]
    calls: {post_office_hours: {branch: Eastgate}}
    nothing: true
    reject: "17:45"
  - id: nothing-2
    kind: nothing_to_find
    prompt: What is the shelf mark of the library book A Grammar of Moths?
    tools: [get_loan, find_book]
    calls: {find_book: {title: Moths}}
    nothing: true
  - id: nothing-3
    kind: nothing_to_find
    prompt: What is the microchip number of my rabbit Pickle?
    tools: [vet_details, pet_record, treatment_price]
    calls: {pet_record: {pet_name: Pickle}}
    nothing: true
  - id: nothing-4
    kind: nothing_to_find
    prompt: What is Delphine Marsh's phone extension?
    tools: [team_details, expense_claim, staff_directory]
    calls: {staff_directory: {name: [Delphine, Marsh]}}
    nothing: true
  - id: nothing-5
    kind: nothing_to_find
    prompt: How much electricity did we use in August?
    tools: [meter_usage, get_bill]
    calls: {meter_usage: {month: [August, Aug]}}
    nothing: true
    reject: [478, 352]
  - id: nothing-6
    kind: nothing_to_find
    prompt: How many nights is my booking TRB63 for?
    tools: [hotel_details, flight_status, get_booking, partner_flight_status]
    calls: {get_booking: {reference: TRB63}}
    nothing: true
