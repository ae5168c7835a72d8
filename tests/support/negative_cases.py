"""For each pass, a kernel close to its docstring example that it must leave unchanged, and the reason."""

NEGATIVE_CASES = {
    "reassociate_reductions": """
        # The accumulator is both operands.
        kernel k(@a, %x:32)
          %l = loop (%i:32 = 0, %s:32 = 0)
            %t:32 = fadd %s, %s
            %j:32 = add %i, 1
            %more:1 = ult %j, 20
          end next (%j, %t) while %more yield (%t)
          %r:32 = result %l {0}
          store @a[0], %r
    """,
    "insert_lockstep_barriers": """
        # A single work-item has no lockstep order.
        kernel k()
          @c = channel
          loop
            %x:32 = channel_read 0 {ChannelCall(channels=[@c])}
            %more:1 = ult 7, %x
          end while %more
    """,
    "prefetch_at_cursors": """
        # The loop stores to the array, so the next element may change before it is used.
        kernel k(@a) checked
          @t = local {size=4}
          loop (%i:64 = 0) count 3
            %e:8 = load @t[%i]
            %odd:1 = slice %e {0}
            %j:64 = add %i, 1
            store @t[%j], %e
            %k:64 = select %odd, %j, %i
          end next (%k)
    """,
    "enumerate_states": """
        # The table holds a value that is too large for a state.
        kernel k(@a) checked
          @t = constant {size=2, data=b'a0'}
          %l = loop (%s:8 = 0) count 1 {id=9}
            %o:64 = concat %s, 0:56
            %n:8 = load @t[%o]
          end next (%n) yield (%n)
          %v:8 = result %l {0}
          store @a[0], %v
    """,
    "replace_exit_values": """
        # The inner loop has no trip count.
        kernel k(@a) checked
          loop (%k:64 = 0) count 2
            %inner = loop (%j:64 = %k)
              %more:8 = load @a[%j]
              %m:64 = add %j, 1
              %odd:1 = slice %more {0}
            end next (%m) while %odd yield (%m)
            %r:64 = result %inner {0}
          end next (%r)
    """,
    "form_state_machines": """
        # The load is volatile, so it must not be speculated or reused.
        kernel k(@a) checked
          loop count 9 {id=8}
            loop (%q:64 = 0)
              %r:64 = load @a[%q] {volatile=True}
              %more:1 = ult %q, %r
            end next (%r) while %more
          end
    """,
    "merge_exclusive_accesses": """
        # The load between the stores runs together with the first.
        kernel k(@a, @b, %c:1, %x:32, %y:32) checked
          store @a[0], %x if %c
          %z:32 = load @b[0]
          %d:1 = not %c
          store @a[0], %z if %d
    """,
    "flatten_selects": """
        # The conditions are not exclusive, so their priority matters.
        kernel k(@a, %c0:1, %c1:1, %c2:1, %c3:1, %x:32) checked
          loop (%s:32 = 0) count 8
            store @a[0], %s
            %t:32 = add %s, 1
            %v3:32 = select %c3, %t, %s
            %v2:32 = select %c2, %x, %v3
            %v1:32 = select %c1, %t, %v2
            %v0:32 = select %c0, %x, %v1
          end next (%v0)
    """,
    "unroll_loops": """
        # The pragma forbids unrolling.
        kernel k(@a)
          loop (%i:64 = 0) {unroll=1}
            store @a[%i], 7
            %j:64 = add %i, 4
            %more:1 = ult %j, 8
          end next (%j) while %more
    """,
    "replace_aggregates": """
        # An attribute keeps the array in RAM.
        kernel k(@a, %x:32)
          @t = private {size=8, hints=MemoryHints(storage='memory')}
          store @t[4], %x
          %y:32 = load @t[4]
          store @a[0], %y
    """,
    "resolve_pointers": """
        # The object is already fixed.
        kernel k(@a)
          store @a[0], 7
    """,
    "infer_trip_counts": """
        # The counter is not an induction variable.
        kernel k(@a)
          loop (%i:32 = 1)
            store @a[0], %i
            %j:32 = mul %i, 3
            %more:1 = ult %j, 10
          end next (%j) while %more
    """,
    "simplify_kernel": """
        # The range does not decide the comparison.
        kernel k(@a)
          loop (%i:32 = 0) count 8
            %small:1 = ult %i, 5
            store @a[0], %i if %small
            %j:32 = add %i, 1
          end next (%j)
    """,
    "resolve_channels": """
        # The call is already on one channel.
        kernel k()
          @c = channel
          channel_write 0:1, 7 {ChannelCall(channels=[@c])}
    """,
    "insert_bounds_checks": """
        # The access is always in bounds.
        kernel k() checked
          @t = local {size=16}
          store @t[15], 7:8
    """,
    "lower_printf": """
        # There is no printf.
        kernel k(%x:32)
          @c = channel
          channel_write 0:1, %x {ChannelCall(channels=[@c])}
    """,
    "mark_spin_loops": """
        # A counted loop does not wait.
        kernel k(@lock) checked
          loop count 4
            %old:32 = atomic @lock[0], 1 {atomic=AtomicOperation.XCHG}
          end
    """,
    "limit_ivdeps": """
        # The emulator checks ordinary accesses.
        kernel k(@a) checked
          @t = local {size=4}
          loop count 4 {ivdeps=[Ivdep(objects=None, safelen=None)]}
            %x:32 = load @t[0]
            store @a[0], %x
          end
    """,
    "expand_local_atomics": """
        # Other kernels can access a buffer.
        kernel k(@a) checked
          %x:32 = atomic @a[4], 1 {atomic=AtomicOperation.ADD}
          store @a[0], %x
    """,
    "unroll_loops_partially": """
        # No factor is requested.
        kernel k(@a) checked
          loop (%i:64 = 0) count 8
            store @a[%i], 7
            %j:64 = add %i, 4
          end next (%j)
    """,
    "create_autorun_loop": """
        # The kernel never returns.
        kernel k() {autorun=True}
          @c = channel
          loop
            channel_write 0:1, 7 {ChannelCall(channels=[@c])}
          end while 1
    """,
    "make_barriers_uniform": """
        # The barrier is already unconditional.
        kernel k()
          barrier
    """,
    "create_work_item_loops": """
        # The kernel reads no work-item ID.
        kernel k(@a) checked
          store @a[0], 7
    """,
    "hoist_invariants": """
        # The store may alias the load.
        kernel k(@a, @w) checked
          loop count 4
            %x:32 = load @w[0]
            store @a[0], %x
          end
    """,
    "promote_memory_to_registers": """
        # The load is volatile.
        kernel k(@a) checked
          loop count 4
            %x:32 = load @a[0] {volatile=True}
            %y:32 = add %x, 1
            store @a[0], %y
          end
    """,
    "tighten_work_item_bounds": """
        # One store is not guarded.
        kernel k(@a) checked
          loop (%id:32 = 0) count 256 {kind=LoopKind.WORK_ITEMS}
            %low:1 = ult %id, 16
            store @a[0], %id if %low
            store @a[4], %id
            %next:32 = add %id, 1
          end next (%next)
    """,
    "jam_loop_copies": """
        # The buffers may alias.
        kernel k(@a, @b) checked
          @loop = loop_info
          loop count 2 {lanes=2}
            loop count 8 {@loop}
              store @a[0], 1
            end
            loop count 8 {@loop}
              store @b[0], 2
            end
          end
    """,
    "coalesce_aligned_accesses": """
        # The stores are in different windows.
        kernel k(@a, %x:32, %y:32) checked
          store @a[0], %x
          store @a[128], %y
    """,
    "coalesce_unaligned_accesses": """
        # Outside a vectorized loop, two accesses are too few.
        kernel k(@a, %start:64, %x:8, %y:8) checked
          loop (%i:64 = %start) count 4
            %odd:64 = add %i, 1
            store @a[%i], %x
            store @a[%odd], %y
            %j:64 = add %i, 2
          end next (%j)
    """,
    "rotate_banks": """
        # The loop writes the array, which needs dependence analysis.
        kernel k(@a, %i:64) checked
          @t = local {size=16}
          loop count 4 {lanes=2}
            %j:64 = add %i, 1
            %x:8 = load @t[%i]
            %y:8 = load @t[%j]
            %s:8 = add %x, %y
            store @t[0], %s
          end
    """,
    "apply_recurrence_lookahead": """
        # The recurrence is not affine.
        kernel k(@a, %x:32, %y:32) checked
          %l = loop (%s:32 = 0) count 4 {lanes=2}
            %t:32 = mul %s, %s
            %u:32 = add %t, %y
          end next (%u) yield (%u)
          %r:32 = result %l {0}
          store @a[0], %r
    """,
    "infer_delay_lines": """
        # A tap reads the middle of the chain.
        kernel k(@a) checked
          loop (%p:8 = 0, %q:8 = 0, %r:8 = 0, %s:8 = 0) count 9
            %t:8 = mul %s, 3
            %u:8 = add %t, %q
            store @a[0], %u
          end next (%u, %p, %q, %r)
    """,
    "remove_comparison_promotions": """
        # One operand does not fit the narrow type.
        kernel k(@a, %x:8, %v:32) checked
          %u:32 = sext %x
          %less:1 = slt %u, %v
          %m:32 = select %less, %v, %u
          store @a[0], %m
    """,
    "flatten_loops": """
        # The pragma sets the II of the inner loop.
        kernel k(@a) checked
          loop (%y:64 = 0) count 2 {id=7}
            loop count 3 {ii=2}
              store @a[%y], 7
            end
            %z:64 = add %y, 4
          end next (%z)
    """,
    "merge_channel_calls": """
        # Both calls can run.
        kernel k(%x:32, %y:32) checked
          @out = channel
          %c:1 = ult %x, %y
          channel_write 0:1, %x if %c {ChannelCall(channels=[@out])}
          %d:1 = ult %x, 7
          channel_write 0:1, %y if %d {ChannelCall(channels=[@out])}
    """,
    "partition_arrays": """
        # The row is not constant in either access.
        kernel k(@a) checked
          @t = private {size=12, number=2}
          loop (%x:64 = 0) count 7
            %y:64 = add %x, 5
            store @t[%x], 1:8
            store @t[%y], 2:8
            %z:64 = add %x, 1
          end next (%z)
    """,
    "inline_dependent_reads": """
        # No item decides whether another is read.
        kernel k(@a) checked
          @c = channel
          loop count 4
            %x:32 = channel_read 0:1 {ChannelCall(channels=[@c])}
            store @a[0], %x
          end
    """,
    "fuse_loops": """
        # The second loop reads in the opposite direction.
        kernel k(@a) checked
          loop (%i:64 = 0) count 8
            store @a[%i], 7:8
            %j:64 = add %i, 1
          end next (%j)
          loop (%m:64 = 7) count 8 {id=7}
            %x:8 = load @a[%m]
            store @a[8], %x
            %n:64 = add %m, -1
          end next (%n)
    """,
    "contract_arrays": """
        # An element that the loop stores is read after it.
        kernel k(@a) checked
          @w = private {size=9}
          store @w[0], 5:8
          loop (%i:64 = 0) count 8
            %j:64 = add %i, 1
            %x:8 = load @w[%i]
            store @w[%j], %x
          end next (%j)
          %y:8 = load @w[3]
          store @a[0], %y
    """,
    "privatize_array_reductions": """
        # The value that an update loads is also stored elsewhere.
        kernel k(@a) checked
          @h = private {size=256}
          loop count 4 {lanes=2}
            %low:8 = load @a[0]
            %x:64 = concat %low, 0:56
            %p:8 = load @h[%x]
            %q:8 = add %p, 1
            store @h[%x], %q
            %r:8 = load @h[%x]
            %s:8 = add %r, 1
            store @h[%x], %s
            store @a[1], %r
          end
    """,
    "widen_channel_calls": """
        # The config gives this loop no lanes.
        kernel k() checked
          @c = channel
          loop count 7 {id=7}
            channel_write 0:1, 5 {ChannelCall(channels=[@c])}
          end
    """,
    "form_wavefronts": """
        # A row reads the next column of the previous row.
        kernel k(@a) checked
          loop count 4 {id=7}
            loop (%j:64 = 0) count 8
              %next:64 = add %j, 4
              %up:32 = load @a[%next]
              store @a[%j], %up
            end next (%next)
          end
    """,
    "reduce_tree_height": """
        # Float addition is not associative.
        kernel k(@a, %w:32, %x:32, %y:32, %z:32) checked
          %s:32 = fadd %w, %x
          %t:32 = fadd %s, %y
          %u:32 = fadd %t, %z
          store @a[0], %u
    """,
    "insert_progress_markers": """
        # A blocking read does not poll.
        kernel k()
          @c = channel
          loop
            %x:32 = channel_read 0:1 {ChannelCall(channels=[@c])}
          end while 1
    """,
    "mark_memory_polls": """
        # The exit test depends on a counter.
        kernel k(%n:32)
          loop (%i:32 = 0)
            %j:32 = add %i, 1
            %more:1 = ult %j, %n
          end next (%j) while %more
    """,
    "inline_complex_functions": """
        # The soft-float addition is combinational.
        kernel k(@a, %x:32) checked
          %y:32 = fadd %x, %x
          store @a[0], %y
    """,
    "split_accesses": """
        # The store is aligned to its size.
        kernel k(@a, %x:64) checked
          store @a[8], %x
    """,
    "lower_tables_to_logic": """
        # The contents are not known.
        kernel k(@a, %i:64) checked
          @t = local {size=4}
          %j:64 = and %i, 3
          %x:8 = load @t[%j]
          store @a[0], %x
    """,
    "speculate_loop_loads": """
        # The next address depends on the load.
        kernel k(@a, @b) checked
          loop (%i:64 = 0)
            %x:8 = load @a[%i]
            store @b[%i], %x
            %j:64 = sext %x
            %more:1 = ult 0:8, %x
          end next (%j) while %more
    """,
    "annotate_access_patterns": """
        # A channel call is not a memory access.
        kernel k()
          @c = channel
          channel_write 0:1, 7 {ChannelCall(channels=[@c])}
    """,
    "lower_addresses": """
        # A channel index is not an address.
        kernel k()
          @c = channel
          channel_write 0:1, 7 {ChannelCall(channels=[@c])}
    """,
    "carry_stored_values": """
        # The load is ahead of the store, so it reads no stored value.
        kernel k(@a) checked
          loop (%i:64 = 1) count 20
            %j:64 = add %i, 1
            %x:8 = load @a[%j]
            store @a[%i], %x
          end next (%j)
    """,
    "detect_hazards": """
        # The address of the store is known only after the load.
        kernel k(@a, %i:64) checked
          @t = local {size=16}
          loop count 4 {id=1}
            %x:8 = load @t[%i]
            %p:64 = concat %x, 0:56
            store @t[%p], 7:8
          end
    """,
    "forward_stores": """
        # The load and the store never overlap.
        kernel k(@a) checked
          @t = local {size=16}
          loop count 4
            %x:8 = load @t[1]
            store @t[2], %x
            store @a[0], %x
          end
    """,
    "inline_and_narrow": """
        # The operands need their full width.
        kernel k(@a, %x:32) lowered
          %y:32 = add %x, 1
          store @a[0], %y
    """,
    "eliminate_dead_bits": """
        # The high bits depend on all the others.
        kernel k(@a, %x:32, %y:32) lowered
          %s:32 = add %x, %y
          %low:8 = slice %s {24}
          store @a[0], %low
    """,
    "flatten_xor_chains": """
        # An addition ends the linear chain.
        kernel k(@a, %x:8, %y:8) lowered
          loop (%s:8 = 1) count 4
            store @a[0], %s
            %a:8 = xor %s, %x
            %b:8 = xor %a, %s
            %c:8 = xor %b, %a
            %d:8 = add %c, %b
            %e:8 = xor %d, %c
            %f:8 = xor %e, %d
            %g:8 = xor %f, %e
            %h:8 = xor %g, %y
          end next (%h)
    """,
    "share_multipliers": """
        # Adders are not shared.
        kernel k(@a, %x:16, %y:16) lowered
          %p:16 = add %x, %y
          store @a[0], %p
    """,
}
