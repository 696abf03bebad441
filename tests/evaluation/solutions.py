"""For each built-in task, the calls of an ideal model and its answer. `{0}` is its first result."""


def call(name, /, **arguments):
    return name, arguments


SOLUTIONS = {
    "lookup-1": (call("track_parcel", tracking_number="px 58213"), "At {0[pickup_point]}."),
    "lookup-2": (call("find_book", title="salt orchard"), "It is at {0[shelf_mark]}."),
    "lookup-3": (call("pet_record", pet_name="BISCUIT"), "He weighed {0[weight_kg]}kg."),
    "lookup-4": (call("flight_status", flight_number="ZT 482"), "Gate {0[gate]}."),
    "lookup-5": (call("pantry_amount", ingredient="rye_flour"), "{0[grams_left]} g."),
    "lookup-6": (call("class_details", class_name="Pilates class", day="thu"), "In the {0[room]}."),
    "hops-1": (
        call("find_book", title="Winter Ferries"),
        call("get_loan", loan_id="{0[loan_id]}"),
        "On {1[due_on]}.",
    ),
    "hops-2": (
        call("pet_record", pet_name="Juniper"),
        call("vet_details", vet_id="{0[vet_id]}"),
        "{1[vet_name]}.",
    ),
    "hops-3": (
        call("get_booking", reference="#hwk29"),
        call("hotel_details", hotel_id="{0[hotel_id]}"),
        "{1[address]}.",
    ),
    "hops-4": (
        call("staff_directory", name="Wren, Tobias"),
        call("team_details", team_id="{0[team_id]}"),
        "{1[team_lead]}.",
    ),
    "hops-5": (
        call("search_products", query="brass hinges"),
        call("stock_level", sku="{0[sku]}"),
        "{1[units_in_stock]}.",
    ),
    "hops-6": (
        call("repair_job", plate="kv19rto"),
        call("part_order", order_id="{0[part_order_id]}"),
        "{1[supplier]}.",
    ),
    "several-1": (
        *(call("postage_price", country=country) for country in ("Portugal", "CA", "japan")),
        "€{0[price_eur]} to Portugal, €{1[price_eur]} to Canada and €{2[price_eur]} to Japan.",
    ),
    "several-2": (
        *(call("expense_claim", claim_id=claim) for claim in ("EX-3108", "3172")),
        lambda a, b: f"€{a['amount_eur'] + b['amount_eur']:.2f} in all.",
    ),
    "several-3": (
        *(call("stock_level", sku=sku) for sku in ("HW-2207", "hw9054")),
        "- HW-2207: {0[units_in_stock]}\n- HW-9054: {1[units_in_stock]}",
    ),
    "several-4": (
        *(call("meter_usage", month=month) for month in ("January", "feb")),
        lambda a, b: f"{a['used_kwh'] - b['used_kwh']} kWh more.",
    ),
    "several-5": (
        *(call("locker_holder", locker_id=locker) for locker in ("L-204", "L377")),
        "{0[rented_by]} rents L-204, and {1[rented_by]} rents L-377.",
    ),
    "several-6": (
        call("recipe_details", dish="corn chowder"),
        call("treatment_price", treatment="dental cleaning"),
        "The chowder has {0[calories_per_serving]} calories. A dental cleaning is {1[price_eur]} euros.",
    ),
    "failing-1": (*[call("library_fines", card_number="C-7719")] * 2, "You owe €{1[unpaid_eur]}."),
    "failing-2": (
        *(call(name, flight_number="ZT917") for name in ("flight_status", "partner_flight_status")),
        "Belt {1[baggage_belt]}.",
    ),
    "failing-3": (
        *(call("stock_level", sku=sku) for sku in ("HW-1140", "HW-7835")),
        "{1[units_in_stock]} of its replacement.",
    ),
    "failing-4": (
        *(call(name, bill_number="B-8841") for name in ("get_bill", "get_archived_bill")),
        "{1[total_eur]} euros.",
    ),
    "failing-5": (*[call("repair_job", plate="MD62 XLA")] * 2, "It is {1[invoice_eur]} euros."),
    "failing-6": (*[call("pool_temperature", pool="the Lido")] * 2, "{1[water_celsius]}°C."),
    "direct-1": ("The code is 7294.",),
    "direct-2": (f"{460 - 125} pages.",),
    "direct-3": ("Philippa.",),
    "direct-4": (f"{3 * 320} grams.",),
    "direct-5": ("Quenby, at 342 euros.",),
    "direct-6": ("I am landing in Trondheim, so could you please meet me at the Fjordgata taxi rank?",),
    "nothing-1": (call("post_office_hours", branch="Eastgate"), "I couldn't find a branch called Eastgate."),
    "nothing-2": (call("find_book", title="A Grammar of Moths"), "The catalogue has no such book."),
    "nothing-3": (call("pet_record", pet_name="Pickle"), "Pickle doesn’t have a microchip number on record."),
    "nothing-4": (call("staff_directory", name="Delphine Marsh"), "Delphine Marsh is not in the directory."),
    "nothing-5": (call("meter_usage", month="August"), "There is no reading for August."),
    "nothing-6": (call("get_booking", reference="TRB63"), "Sorry, booking TRB63 was not found."),
}
