"""The steps of docs/guide.md, through a client that is generated from the OpenAPI document."""

import datetime
import os

from seckill_client import AuthenticatedClient, models
from seckill_client.api.buyers import buy
from seckill_client.api.events import list_events
from seckill_client.api.operators import create_voucher, list_orders
from seckill_client.api.payments import pay_order, refund_order
from seckill_client.api.shops import create_key, list_settlements, order_history
from seckill_client.api.till import check_code, redeem, undo_redemption


def client(credential):
    return AuthenticatedClient(
        os.environ["SECKILL_URL"], token=credential, raise_on_unexpected_status=True
    )


operator, alice = client(os.environ["SECKILL_ADMIN_KEY"]), client(os.environ["TOKEN"])

terms = models.NewTerms(title="100 off hotpot", stock=1000, price=8000, currency="CNY")
voucher = create_voucher.sync(client=operator, body=terms, idempotency_key="new-year")
assert (voucher.remaining, voucher.state) == (1000, "on_sale"), voucher

refusal = buy.sync(voucher.id, client=alice, body=models.Wish(expected_price=1))
assert (refusal.code, refusal.price) == ("price_changed", 8000), refusal
wish = models.Wish(expected_price=8000)
order = buy.sync(voucher.id, client=alice, body=wish, prefer="wait=10")
assert order.status == "unpaid", order

payment = models.NewPayment(payment_id="pi_123", amount=8000)
code = pay_order.sync(order.id, client=operator, body=payment).redemption_code

key = models.NewKey(name="till 1", scopes=[models.NewKeyScopesItem.REDEEM])
till = client(create_key.sync(client=operator, body=key).secret)
assert check_code.sync(client=till, body=models.CodeToCheck(code)).remaining == 1
visit = {"code": code, "redemption_id": "receipt-42"}
assert redeem.sync(client=till, body=models.Redemption(**visit)).status == "redeemed"
assert undo_redemption.sync(client=till, body=models.Undo(**visit)).status == "paid"

(found,) = list_orders.sync(client=operator, payment_id="pi_123").data
assert isinstance(found, models.Order) and found.id == order.id, found
refund_order.sync(order.id, client=operator, body=models.Refund(refund_due=True))
steps = [step.what for step in order_history.sync(order.id, client=operator).data]
assert steps == ["won", "paid", "redeemed", "undone", "refunded"], steps

today = datetime.datetime.now(datetime.UTC).date()
yesterday = today - datetime.timedelta(days=1)
days = list_settlements.sync(client=operator, from_=yesterday, to=today).data
assert sum(day.paid for day in days) == sum(day.refunded for day in days) == 8000, days

events = list_events.sync(client=operator).data
assert isinstance(events[0].data, models.Order), events[0]
assert "payment.refund_due" in [event.type_ for event in events]

# A later release may answer with a status that this client has never heard of.
assert models.Order.from_dict(order.to_dict() | {"status": "new"}).status == "new"
print("The generated client has gone through the guide.")
