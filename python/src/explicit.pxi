# The ResourceWarning for an explicit object that a drop abandons.
#
# C gives no signal for that, so Python counts the owners of each explicit object and of whatever depends on one.
# Without explicit objects there are no accounts, and nothing here is called. Nor is it once the interpreter is
# ending: there is no warning then, and a daemon thread may have been stopped with the accounts' lock.
#
# The accounts see Python's owners, and the dependants from `parents` and depend(). They do not see ids that C holds, or
# a buffer's hold on its stream.

cdef extern from "Python.h":
    int PyErr_WarnEx(object category, const char *message, Py_ssize_t stack_level) except -1

# By first id. They and `has_accounts` change in the critical section of the globals.
cdef dict accounts = {}
cdef bint has_accounts = False


@cython.internal
@cython.final
cdef class Account:
    cdef uint64_t first_id
    # Open ids, and dependants that have some.
    cdef Py_ssize_t references
    cdef set parents
    # Only an explicit object has one.
    cdef bytes warning


cdef uint64_t first_id_of(uint64_t id) noexcept:
    cukeep_get_first_id(id, &id)
    return id


cdef Account open_account(uint64_t first_id, Py_ssize_t owners):
    global has_accounts
    cdef Account account = Account.__new__(Account)
    account.first_id, account.references, account.parents = first_id, owners, set()
    with cython.critical_section(globals_lock):
        account = accounts.setdefault(first_id, account)
        has_accounts = not interpreter_has_ended
    return account


cdef int count_explicit(Handle handle) except -1:
    if interpreter_has_ended:
        return 0
    open_account(handle._id, 1).warning = (
        f'the pointer {handle.address:#x}, adopted with release="explicit", was dropped and will never be released; '
        "close() it, and whatever depends on it"
    ).encode()
    return 0


cdef int count_owner(uint64_t id) except -1:
    cdef Account account = accounts.get(first_id_of(id))
    if account is not None:
        with cython.critical_section(globals_lock):
            account.references += 1
    return 0


cdef int count_dependant(Object child, uint64_t parent_id) except -1:
    cdef Account parent = accounts.get(first_id_of(parent_id))
    if parent is None or child._id == 0:
        return 0
    cdef uint64_t first_id = first_id_of(child._id)
    cdef Account account = accounts.get(first_id)
    if account is None:
        account = open_accounts_from_snapshot(first_id) if child.is_shared else open_account(first_id, 1)
    return add_parent(account, parent)


cdef int add_parent(Account account, Account parent) except -1:
    with cython.critical_section(globals_lock):
        if parent not in account.parents:
            account.parents.add(parent)
            parent.references += 1
    return 0


cdef Account open_accounts_from_snapshot(uint64_t first_id):
    """For an object that had clones or dependants before it came to depend on an explicit one."""
    owners, dependants = {}, {}
    for each in snapshot()["objects"]:
        owners[int(each["id"], 16)] = each["ids"]
        for parent in each["parents"]:
            dependants.setdefault(int(parent, 16), []).append(int(each["id"], 16))
    cdef Account first = open_account(first_id, owners.get(first_id, 1))
    cdef list pending = [first_id]
    while pending:
        parent = pending.pop()
        for child in dependants.pop(parent, ()):
            # One that is only waiting in the queue has no say any more.
            if (account := accounts.get(parent)) is not None and (owners[child] or child in dependants):
                add_parent(open_account(child, owners[child]), account)
                pending.append(child)
    return first


cdef int uncount_dependant(uint64_t child_id, uint64_t parent_id) except -1:
    cdef Account account = accounts.get(first_id_of(child_id)), parent = accounts.get(first_id_of(parent_id))
    with cython.critical_section(globals_lock):
        if account is not None and parent in account.parents:
            account.parents.remove(parent)
            parent.references -= 1
    return 0


cdef list uncount_owner(uint64_t first_id):
    """Returns the warnings of the explicit objects that the owner is the last reference to."""
    global has_accounts
    cdef Account account
    cdef list warnings = [], pending = [accounts.get(first_id)]
    with cython.critical_section(globals_lock):
        while pending:
            account = pending.pop()
            if account is None:
                continue
            account.references -= 1
            if account.references == 0:
                accounts.pop(account.first_id, None)
                pending.extend(account.parents)
                if account.warning is not None:
                    warnings.append(account.warning)
        has_accounts = len(accounts) != 0 and not interpreter_has_ended
    return warnings


cdef void warn_if_abandoning(uint64_t id) noexcept:
    """Call it before the id is dropped."""
    cdef uint64_t clone = 0
    cdef list warnings = uncount_owner(first_id_of(id))
    # After a shutdown, a reset or a fork, the drop decides nothing.
    if not warnings or interpreter_has_ended or cukeep_clone(id, &clone) != CUKEEP_OK:
        return
    cukeep_destroy_later(clone)
    for warning in warnings:
        try:
            PyErr_WarnEx(ResourceWarning, <bytes>warning, 1)
        except BaseException as error:
            report(error, None)
