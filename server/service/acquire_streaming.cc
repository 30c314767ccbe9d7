#include "server/service/acquire_streaming.h"

#include "server/service/paged_cache.h"

namespace resident::server {
namespace {

Result<StreamingGrant> AddBoard(TenantService& service, const ReceiptSigner& signer, bool is_paged,
                                const Grant& grant, ConcurrencyLimiter::Permit permit) {
  if (grant.loader || grant.placement.kind == HandleKind::kCudaIpc ||
      is_paged != grant.placement.is_cache()) {
    return Fail(kInvalidArgument, "the request_id was used for another kind of acquire.");
  }
  ASSIGN_OR_RETURN(const LeaseTable::Found lease, service.node.leases.Find(grant.id));
  const ReplicaView replica = lease.replica.View();
  if (is_paged || !grant.complete) RETURN_IF_ERROR(replica.memory->Restrict());

  StreamingGrant result{grant};
  const auto board =
      std::make_shared<std::pair<ConcurrencyLimiter::Permit, std::shared_ptr<const Segment>>>();
  board->first = std::move(permit);
  if (is_paged) {
    result.table_offset = PagerOf(replica)->shape().table_offset();
    ASSIGN_OR_RETURN(board->second, service.boards.AddForPages(PagerOf(replica)));
  } else {
    result.order = replica.load->early.order();
    ASSIGN_OR_RETURN(board->second, service.boards.AddForLoad(
                                        {replica.load, &replica.load->early}, replica.spec.size,
                                        grant.receipt ? signer.Sign(*grant.receipt) : ""));
  }
  ASSIGN_OR_RETURN(result.board,
                   service.node.leases.SetBoard(grant.id, {board, board->second.get()}));
  return result;
}

}  // namespace

Result<StreamingGrant> AcquireStreaming(TenantService& service, const ReceiptSigner& signer,
                                        const AcquireCommand& command,
                                        const CancellationToken& token) {
  ASSIGN_OR_RETURN(ConcurrencyLimiter::Permit permit, service.board_limiter.Enter());
  ASSIGN_OR_RETURN(const Grant grant, Acquire(service, command, token));
  const bool is_whole = !grant.placement.is_cache() && grant.receipt && grant.complete;
  if (command.query.may_spill && is_whole) return StreamingGrant{grant};
  Result<StreamingGrant> result =
      AddBoard(service, signer, command.query.paged.has_value(), grant, std::move(permit));
  if (!result) service.node.leases.Release(grant.id);
  return result;
}

}  // namespace resident::server
