from davit.errors import Fault, Refusal


def test_a_refusal_lists_every_fault_with_its_fix():
    refusal = Refusal(Fault("port", "0 is no port", "use 8000"), Fault("", "no GPUs"))
    assert str(refusal) == "Refused:\n- port: 0 is no port\n  Fix: use 8000\n- no GPUs"
    assert refusal.exit_status == 2
