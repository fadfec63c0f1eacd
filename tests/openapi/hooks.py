"""Fails a request that the schema allows and the service refuses, unless no schema could have told."""

import schemathesis

# These depend on another field, on what is stored, or on a long list of names.
BEYOND_A_SCHEMA = {
    ("campaign_id", "immutable"),
    ("campaign_id", "out_of_range"),
    ("column", "invalid_format"),
    ("column", "out_of_range"),
    ("column", "unknown_field"),
    ("currency", "immutable"),
    ("currency", "required"),
    ("draft", "immutable"),
    ("encoding", "invalid_format"),
    ("ends_at", "out_of_range"),
    ("line", "immutable"),
    ("line", "out_of_range"),
    ("max_quantity", "out_of_range"),
    ("metadata", "invalid_format"),
    ("quantity", "out_of_range"),
    ("refund_due", "required"),
    ("starting_after", "out_of_range"),
    ("time_zone", "invalid_format"),
    ("to", "out_of_range"),
    ("valid_until", "out_of_range"),
}


def is_excused(error, case):
    field, code = error["field"], error["code"]
    given = (case.query or {}) | (case.body if isinstance(case.body, dict) else {})
    value = given.get(field)
    # To a schema 80.0 is an integer, and a length is in characters rather than bytes.
    return (
        field == "file"
        or (field, code) in BEYOND_A_SCHEMA
        or (code == "wrong_type" and isinstance(value, float))
        or (code == "too_long" and not str(value).isascii())
    )


@schemathesis.check
def what_the_schema_allows_is_taken(ctx, response, case):
    if case.meta.generation.mode.is_negative or response.status_code not in (400, 422):
        return
    problem = response.json()
    if problem["code"] != "idempotency_key_reused":
        errors = problem.get("errors")
        assert errors and all(is_excused(error, case) for error in errors), problem[
            "detail"
        ]
