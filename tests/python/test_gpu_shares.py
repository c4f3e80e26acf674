"""Sharing a real GPU: events between processes, and partitions."""

from conftest import needs_gpu, run

pytestmark = needs_gpu

OPENERS = {
    "onestream": "event = onestream.Event.from_ipc_handle('cuda:0', handle); stream = onestream.Stream()",
    "torch": "import torch; event = torch.cuda.Event.from_ipc_handle(0, handle); stream = torch.cuda.Stream()",
}
WAITER = """
import sys, onestream
handle = bytes.fromhex(sys.argv[1])
{}
stream.wait_event(event)
print(event.query(), stream.query(), flush=True)
stream.synchronize()
print(event.query(), flush=True)
"""


def test_another_process_waits_for_our_event_and_we_for_pytorchs():
    ours, theirs = (WAITER.format(opener) for opener in OPENERS.values())
    run(
        """
        import subprocess, sys, onestream, torch
        from conftest import Gate
        stream = onestream.Stream()
        for make, waiter in (onestream.Event, sys.argv[1]), (onestream.Event, sys.argv[2]), (torch.cuda.Event, sys.argv[1]):
            event = make(interprocess=True)
            with Gate(stream):
                event.record(stream if make is onestream.Event else stream.to_torch())
                child = subprocess.Popen([sys.executable, "-c", waiter, event.ipc_handle().hex()], stdout=-1, text=True)
                assert child.stdout.readline() == "False False\\n" and child.poll() is None
            assert child.communicate()[0] == "True\\n" and child.returncode == 0
        """,
        ours,
        theirs,
    )


def test_a_kernel_on_a_partition_stays_on_its_sms(tmp_path):
    (tmp_path / "sm_kernel.py").write_text("""
import triton, triton.language as tl

@triton.jit
def note_sm(out):
    sm = tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], dtype=tl.int32, is_pure=False, pack=1)
    tl.store(out + tl.program_id(0), sm)
""")
    print(
        run(f"""
        import sys, cupy, torch, onestream
        sys.path.insert(0, {str(tmp_path)!r})
        from sm_kernel import note_sm
        source = 'extern "C" __global__ void k(int *out) {{ int sm; asm("mov.u32 %0, %%smid;" : "=r"(sm)); out[blockIdx.x] = sm; }}'
        kernel, blocks = cupy.RawKernel(source, "k"), 100_000

        def sms_used(stream):
            with stream:
                in_torch, in_cupy = torch.zeros(blocks, dtype=torch.int32, device="cuda"), cupy.zeros(blocks, "int32")
                note_sm[(blocks,)](in_torch)
                kernel((blocks,), (256,), (in_cupy,))
                square = torch.ones(512, 512, device="cuda")
                assert (square @ square).mean().item() == 512
                return set(in_torch.tolist()), set(in_cupy.tolist())

        first, second = (sms_used(onestream.partition(sms=16).stream()) for _ in range(2))
        whole = sms_used(onestream.Stream())
        print("SMs used by PyTorch and CuPy:", [list(map(len, used)) for used in (first, second, whole)])
        assert all(0 < len(used) <= 16 for used in first + second) and all(len(used) > 32 for used in whole)
        assert not (first[0] | first[1]) & (second[0] | second[1])
    """)
    )
